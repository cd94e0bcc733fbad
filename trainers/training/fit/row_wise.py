"""Find out which layers treat each row of a batch by itself, and so can run on a shard of it.

One training step runs on a few rows, and every call of a layer is recorded. Each is then repeated
on the two halves of its rows. A layer is row-wise if the halves give what the whole did, and if it
neither adds a loss nor changes a variable. Any other layer must see the whole batch.

Dropout and BatchNorm are switched off meanwhile, since sharding.py has a way of its own for each.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainers.training.fit.batches import rows_in, take
from trainers.training.fit.layer_calls import (
    TF_FUNCTION,
    intercepted,
    map_rows,
    replaced_dropout,
    tensors_in,
    undecorated,
)
from trainers.training.fit.pickling import Inventory
from trainers.training.patching import replaced
from trainers.training.variables import preserved, values_of

PROBE_ROWS = (5, 7, 11, 13)  # The first that is no other dimension of the batch is taken.
NOISE = 0.02  # on the weights, so that a gate that starts at zero hides nothing


@dataclass
class ShardingPlan:
    """Layers and variables are named by their index in the inventory. A layer may be in neither."""

    row_wise: set[int] = field(default_factory=set)
    whole_batch: set[int] = field(default_factory=set)
    # For each layer, the places among its tensor arguments of those that have no batch axis.
    unbatched: dict[int, set[int]] = field(default_factory=dict)
    # The variables whose sparse gradient has as many slices for any batch, as positions have.
    batch_independent_slices: set[int] = field(default_factory=set)
    adds_losses: bool = False
    masks_outputs: bool = False


@dataclass
class _Call:
    layer: Any
    arguments: tuple[Any, Any]  # by position and by keyword
    children: list["_Call"] = field(default_factory=list)
    outputs: Any = None

    @property
    def rows(self) -> int:
        tensors = tensors_in(self.arguments)
        return tensors[0].shape[0] if tensors else 0


def plan_sharding(
    model: keras.Model, inventory: Inventory, steps: Sequence[tuple[Callable[[Any], Any], Any]]
) -> ShardingPlan:
    """Return the plan. `steps` pairs the train step, and any test step, with a batch for it."""
    planner = _Planner(inventory)
    with preserved(inventory.variables), _exact_matrix_products():
        for variable in (each.value for each in model.trainable_variables):
            noise = tf.random.stateless_normal(variable.shape, [0, 0], stddev=NOISE)
            variable.assign_add(tf.cast(noise, variable.dtype))
        for step, batch in steps:
            planner.add(step, batch)
    model._clear_losses()
    return planner.plan


class _Planner:
    def __init__(self, inventory: Inventory) -> None:
        self.plan = ShardingPlan()
        self._layer_index = {id(layer): index for index, layer in enumerate(inventory.operations)}
        self._variable_index = {id(each): index for index, each in enumerate(inventory.variables)}

    def add(self, step: Callable[[Any], Any], batch: Any) -> None:
        total = rows_in(batch)
        sides = {side for array in tf.nest.flatten(batch) for side in np.shape(array)[1:]}
        rows = next((each for each in PROBE_ROWS if each not in sides), PROBE_ROWS[-1])
        few = np.arange(rows) % total
        try:
            calls, slice_counts = self._record(step, take(batch, few, total))
        except (ValueError, tf.errors.InvalidArgumentError):  # It takes only its own batch size.
            calls, slice_counts = self._record(step, batch)

        for call in calls:
            self.plan.adds_losses |= any(each._losses for each in _layers_in(call.layer))
            masks = (getattr(each, "_keras_mask", None) for each in tensors_in(call.outputs))
            self.plan.masks_outputs |= any(mask is not None for mask in masks)
        with _without_dropout_or_batch_statistics():
            for call in calls:
                self._classify(call)
        if slice_counts:
            with suppress(ValueError, tf.errors.InvalidArgumentError):
                _, with_fewer = self._record(step, take(batch, few[1:], total))
                same = slice_counts.items() & with_fewer.items()
                self.plan.batch_independent_slices |= {index for index, _ in same}

    def _record(self, step: Callable[[Any], Any], batch: Any) -> tuple[list[_Call], dict[int, int]]:
        """Return the step's calls of layers, and the slices in each sparse gradient."""
        stack = [_Call(None, ((), {}))]
        slice_counts = {}
        take_gradient = tf.GradientTape.gradient

        def record(call_layer: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
            inherited = stack[-1].arguments[1].get("training")
            is_told = kwargs.get("training") is not None or not isinstance(layer, keras.Layer)
            call = _Call(layer, (args, kwargs if is_told else kwargs | {"training": inherited}))
            if tf.executing_eagerly():
                stack[-1].children.append(call)
            stack.append(call)
            try:
                call.outputs = call_layer(layer, *args, **kwargs)
            finally:
                stack.pop()
            return call.outputs

        def gradient(tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
            gradients = take_gradient(tape, target, sources, *args, **kwargs)
            for source, each in zip(*map(tf.nest.flatten, (sources, gradients)), strict=True):
                index = self._variable_index.get(id(unwrapped(source)))
                if isinstance(each, tf.IndexedSlices) and index is not None:
                    slice_counts[index] = each.indices.shape[0]
            return gradients

        tensors = tf.nest.map_structure(lambda a: a if a is None else tf.constant(a), batch)
        # The optimizer would only cost time, and could spoil the weights for the comparisons.
        no_update = replaced(keras.Optimizer, "apply", lambda *_, **__: None)
        with intercepted(record), replaced(tf.GradientTape, "gradient", gradient), no_update:
            undecorated(step)(tensors)
        return stack[0].children, slice_counts

    def _classify(self, call: _Call) -> None:
        index = self._layer_index.get(id(call.layer))
        if index is None:  # It was made within a call, so it stays with the layer around it.
            return
        tensors = tensors_in(call.arguments)
        unbatched = {place for place, each in enumerate(tensors) if each.shape[0] != call.rows}
        self.plan.unbatched[index] = unbatched

        # A graph of layers only passes tensors on, so each of its layers can be judged by itself.
        is_graph = _is_graph_of_layers(call)
        is_row_wise = is_graph or _halves_give_the_whole(call, unbatched)
        if is_row_wise and index not in self.plan.whole_batch:
            self.plan.row_wise.add(index)
        else:
            self.plan.row_wise.discard(index)
            self.plan.whole_batch.add(index)
        if is_graph or not is_row_wise:
            for child in call.children:
                self._classify(child)


def unwrapped(variable: Any) -> Any:
    """Return the tf.Variable within a Keras variable, or anything else as it is."""
    return variable.value if isinstance(variable, keras.Variable) else variable


def _is_graph_of_layers(call: _Call) -> bool:
    """Return whether it is a Functional or Sequential model whose tensors keep the batch axis."""
    layer = call.layer
    is_graph = isinstance(layer, keras.Function | keras.Sequential)
    if not (is_graph and type(layer).call.__module__.startswith("keras.")):
        return False
    has_fixed_batch = any(each.shape[0] is not None for each in getattr(layer, "inputs", ()))
    outputs = [each for child in call.children for each in tensors_in(child.outputs)]
    rows = {child.rows for child in call.children} | {each.shape[0] for each in outputs}
    return rows == {call.rows} and not has_fixed_batch and not layer.activity_regularizer


def _halves_give_the_whole(call: _Call, unbatched: set[int]) -> bool:
    layer = call.layer
    inner = _layers_in(layer)
    if call.rows < 2 or any(isinstance(each.call, TF_FUNCTION) for each in inner):
        return False  # The calls within a tf.function of the user's can't be intercepted safely.

    def run(rows: slice) -> list[Any]:
        args, kwargs = map_rows(lambda tensor: tensor[rows], call.arguments, unbatched)
        return tf.nest.flatten(layer(*args, **kwargs))

    state = [
        v for each in inner[:1] for v in (*each.non_trainable_variables, *each.metrics_variables)
    ]
    before = values_of(state)
    half = call.rows // 2
    try:
        whole, first, second = run(slice(None)), run(slice(half)), run(slice(half, None))
    except Exception:
        return False
    if any(each._losses for each in inner) or not all(
        map(np.array_equal, before, values_of(state))
    ):
        return False
    return len(whole) == len(first) and all(map(_joins_to, whole, first, second))


def _joins_to(whole: Any, first: Any, second: Any) -> bool:
    if whole is None:
        return True
    if not isinstance(whole, tf.Tensor) or not whole.shape.rank or whole.dtype == tf.string:
        return False
    if first.shape[1:] != second.shape[1:] or first.shape[0] + second.shape[0] != whole.shape[0]:
        return False
    expected = tf.cast(whole, tf.float64).numpy()
    joined = tf.cast(tf.concat([first, second], 0), tf.float64).numpy()
    tolerance = (2e-2 if whole.dtype.size == 2 else 2e-5) * np.abs(expected).max(initial=0)
    return joined.shape == expected.shape and np.allclose(joined, expected, rtol=0, atol=tolerance)


def _layers_in(operation: Any) -> list[keras.Layer]:
    return operation._flatten_layers() if isinstance(operation, keras.Layer) else []


@contextmanager
def _without_dropout_or_batch_statistics() -> Iterator[None]:
    def call(call_layer: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(layer, keras.layers.BatchNormalization):
            return call_layer(layer, *args, **kwargs)
        with replaced(layer, "_trainable", False):
            return call_layer(layer, *args, **kwargs)

    with intercepted(call), replaced_dropout(lambda _, inputs, *args, **kwargs: inputs):
        yield


@contextmanager
def _exact_matrix_products() -> Iterator[None]:
    """TensorFloat-32 would make a GPU's results differ with the number of rows."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)
