"""A model's own `train_step` or `test_step`, traced as Keras would and shared among the replicas.

Keras's code and the user's run only in the trace, which is for one device and the whole batch.
`trainers.partition` then makes each replica's part of that graph.
"""

import functools
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state

from trainers.partition.replica_graph import BatchShape, ReplicaGraph, Traffic
from trainers.training.fit.loading import LoadedFit
from trainers.training.fit.own_statistics import normalising_by_own_rows, uses_own_rows
from trainers.training.fit.program import SEED_GENERATOR, Program
from trainers.training.fit.sources import seed_globally
from trainers.training.replicas import Replicas
from trainers.training.step import Link, Replica, trace_replicas


class Layout(NamedTuple):
    """All that decides a batch's graph. It is the same for all replicas that share the batch."""

    rows: int
    shapes: tuple[tuple[int, ...] | None, ...]  # of its leaves, some of which may be None
    dtypes: tuple[tf.DType | None, ...]
    has_rows: tuple[bool, ...]
    turns: int  # the micro-batches of each replica


class Inputs(NamedTuple):
    """One replica's part of a batch."""

    layout: Layout
    structure: Any  # Its leaves stand where the batch's do.
    tensors: list[tf.Tensor]  # as `ReplicaGraph.run` takes them, and last the number of rows


class StepOutput(NamedTuple):
    loss_and_rate: tf.Tensor  # for the run's history
    logs: Any  # what the model's step returned


class SharedStep:
    """It traces again only where Keras would: once more when a length or the rows first change."""

    def __init__(
        self,
        replicas: Replicas,
        fit: LoadedFit,
        method: Literal["train_step", "test_step"],
        uses_xla: bool,
        next_seed: Callable[[], int],
    ) -> None:
        """`next_seed` gives a trace its seed for random ops. It must be the same on all ranks."""
        self.uses_xla = uses_xla
        self._replicas = replicas
        self._programs = fit.programs
        self._has_tf_seed = fit.manifest.has_tf_seed
        self._method = method
        self._next_seed = next_seed
        self._functions = [
            tf.function(
                functools.partial(self._step, program),
                autograph=False,
                jit_compile=uses_xla,
                reduce_retracing=True,
            )
            for program in fit.programs
        ]
        self._parts: dict[Any, ReplicaGraph] = {}

    def over(self, link: Link) -> Callable[[Sequence[Inputs]], list[StepOutput]]:
        """Return the step for the replicas of `link`. It doesn't wait for their devices."""
        by_layout: dict[Layout, Any] = {}
        by_trace: dict[Any, Any] = {}

        def step(inputs: Sequence[Inputs]) -> list[StepOutput]:
            layout = inputs[0].layout
            if layout not in by_layout:
                traces = self._traces(inputs[0], link.group.size)
                key = (traces[0], *_manner(layout, link.group.size))
                if key not in by_trace:
                    by_trace[key] = self._graph(link, traces, inputs)
                by_layout[layout] = by_trace[key]
            graph = by_layout[layout]
            tensors = [tensor for each in inputs for tensor in each.tensors]
            # The public call would check the inputs again, which takes a tenth of a small step.
            return graph._call_flat(tensors, graph.captured_inputs)

        return step

    def traffic(self, link: Link, inputs: Inputs) -> Traffic:
        """Return what each replica sends in a step on such a batch."""
        traced = self._traces(inputs, link.group.size)[0]
        return self._part(traced, inputs.layout, link.replica(self._replicas, 0)).traffic

    def has_own_statistics(self, layout: Layout, replicas: int) -> bool:
        return uses_own_rows(self._programs[0].model, layout.rows, replicas * layout.turns)

    def _traces(self, inputs: Inputs, replicas: int) -> list[Any]:
        """Return the concrete function of each local replica's model, for the whole batch."""
        layout = inputs.layout
        leaves = zip(layout.shapes, layout.dtypes, strict=True)
        specs = [dtype and tf.TensorSpec(shape, dtype) for shape, dtype in leaves]
        data = tf.nest.pack_sequence_as(inputs.structure, specs)
        own_statistics = self.has_own_statistics(layout, replicas)
        return [each.get_concrete_function(data, own_statistics) for each in self._functions]

    def _graph(self, link: Link, traces: Sequence[Any], example: Sequence[Inputs]) -> Any:
        """Return one graph for all of this worker's replicas."""
        layout = example[0].layout
        is_shared = link.group.size * layout.turns > 1
        replicas = [link.replica(self._replicas, index) for index in range(len(traces))]
        parts = [
            self._part(t, layout, r) for t, r in zip(traces, replicas, strict=True) if is_shared
        ]

        def on_replica(replica: Replica, tensors: Sequence[tf.Tensor]) -> StepOutput:
            *arguments, rows = tensors
            if is_shared:
                return parts[replica.local_index].run(arguments, rows, replica)
            traced = traces[replica.local_index]
            return traced._call_flat(arguments, traced.captured_inputs)

        tensors = [each.tensors for each in example]
        arguments = traces[0].inputs[: sum(dtype is not None for dtype in layout.dtypes)]
        is_fixed = all(each.shape.is_fully_defined() for each in arguments)
        shapes = [t.shape if is_fixed else [None] * t.shape.rank for t in tf.nest.flatten(tensors)]
        return trace_replicas(self._replicas, link, on_replica, tensors, shapes)

    def _part(self, traced: Any, layout: Layout, replica: Replica) -> ReplicaGraph:
        """A dry run and the real step have the same parts, so XLA compiles each once."""
        key = (traced, replica.index, replica.count, *_manner(layout, replica.count))
        if key in self._parts:
            return self._parts[key]
        present = [place for place, shape in enumerate(layout.shapes) if shape is not None]
        shapes = [layout.shapes[place] or () for place in present]
        axes = [0 if layout.has_rows[place] else None for place in present]
        variables = self._programs[replica.local_index].variables()
        with tf.device(self._replicas.devices[replica.local_index] or None):
            self._parts[key] = ReplicaGraph(
                traced,
                BatchShape(layout.rows, shapes, axes),
                shards=range(replica.index * layout.turns, (replica.index + 1) * layout.turns),
                count=replica.count * layout.turns,
                is_compiled=self.uses_xla,
                weights=variables.trainable + variables.optimizer,
                seed=self._next_seed(),
            )
        return self._parts[key]

    def _step(self, program: Program, data: Any, own_statistics: bool) -> StepOutput:
        model = program.model
        # With a seed, TensorFlow draws alike in each call of a function. So only if the caller has.
        tf.compat.v1.get_default_graph().seed = self._next_seed() if self._has_tf_seed else None
        with ExitStack() as stack:
            stack.enter_context(_same_random_numbers(program, self._next_seed()))
            if own_statistics:
                stack.enter_context(normalising_by_own_rows(model))
            rate = _learning_rate(model)
            before = _tracked_loss(model)
            logs = keras.tree.map_structure(_read, getattr(model, self._method)(data))
        total, count = tf.unstack(_tracked_loss(model) - before)
        loss = tf.where(count > 0, total / count, _loss_in(logs))
        return StepOutput(tf.stack([loss, rate]), logs)


def _manner(layout: Layout, replicas: int) -> tuple[Any, ...]:
    """Return what batches must have in common, beside their trace, to be shared by one graph."""
    return layout.has_rows, layout.turns, layout.rows < replicas


@contextmanager
def _same_random_numbers(program: Program, seed: int) -> Iterator[None]:
    """Noise that the user's code draws for the whole batch must agree on all replicas."""
    global_state.set_global_attribute(SEED_GENERATOR, program.seed_generator)
    with ExitStack() as stack:  # Afterwards each rank's dataset augments in its own way again.
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        seed_globally(seed)
        yield


def _read(value: Any) -> Any:
    return tf.convert_to_tensor(value) if isinstance(value, keras.Variable | tf.Variable) else value


def _learning_rate(model: keras.Model) -> tf.Tensor:
    """A model with optimizers of its own may never use the one that `compile` gave it."""
    is_used = model.optimizer is not None and model.optimizer.built
    return tf.cast(model.optimizer.learning_rate if is_used else np.nan, tf.float32)


def _tracked_loss(model: keras.Model) -> tf.Tensor:
    """Return the sum and the count of Keras's running mean. Their change gives a step's loss."""
    tracker = model._loss_tracker
    return tf.cast(tf.stack([tracker.total.value, tracker.count.value]), tf.float32)


def _loss_in(logs: Any) -> tf.Tensor:
    """Return the number that stands for the loss of a step of the user's: `loss`, or the first."""
    values: list[Any] = [logs.get("loss"), *logs.values()] if isinstance(logs, dict) else []
    numbers = (each for each in values if tf.is_tensor(each) and each.dtype != tf.string)
    return tf.cast(next((each for each in numbers if each.shape.rank == 0), 0.0), tf.float32)
