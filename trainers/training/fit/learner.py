"""One replica of a user's model in training. Its step is the model's own `train_step`.

There are two ways to share that step, and both give Keras's result:

- A separable model (separable.py) runs it on the replica's shard. We catch the gradients on their
  way to the optimizer, sum them, and then apply them.
- Any other runs it on the whole batch, while sharding.py shares the work of the layers. We average
  the gradients as the tape returns them, so the user's code sees the true ones.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state

from trainers.data.fit_data import FitData
from trainers.errors import RunFailed
from trainers.training.batch_norm import batch_norm_layers
from trainers.training.fit import gradients as gradient_sums
from trainers.training.fit.batches import Shard, rows_in
from trainers.training.fit.gradients import Gradient
from trainers.training.fit.layer_calls import undecorated
from trainers.training.fit.output_losses import weighing_output_losses
from trainers.training.fit.program import SEED_GENERATOR, Program
from trainers.training.fit.row_wise import ShardingPlan, unwrapped
from trainers.training.fit.sharding import Sharder, needs_global_statistics
from trainers.training.fit.sources import seed_globally
from trainers.training.patching import replaced
from trainers.training.step import Replica, accumulate


class MicroBatch(NamedTuple):
    data: Any  # as `train_step` takes it
    shard: Shard | None  # None for the whole batch


class StepOutput(NamedTuple):
    loss_and_rate: tf.Tensor  # Summed over the replicas, they are the step's.
    logs: dict[str, tf.Tensor]  # what the model's step returned, unless the model is separable


class Backward(NamedTuple):
    loss: tf.Tensor
    gradients: list[Gradient]


class Learner:
    def __init__(
        self, program: Program, data: FitData, plan: ShardingPlan, is_separable: bool
    ) -> None:
        self.model = program.model
        self.uses_xla = False
        self.trace_seed = 0  # for random ops. All replicas must have the same.
        self.has_local_statistics = False
        self._program = program
        self._data = data
        self._plan = plan
        self._is_separable = is_separable
        self._compiled: dict[Any, Callable[..., Any]] = {}
        self._sharded_variables: set[int] = set()  # XLA's functions are traced only once.

    def train_step(self, replica: Replica, micro_batches: Sequence[MicroBatch]) -> StepOutput:
        self._first_rows = rows_in(self._data.example)
        with self._same_random_numbers():
            rate = self._learning_rate() / replica.count
            if self._is_separable:
                return StepOutput(
                    tf.stack([self._train_on_shards(replica, micro_batches), rate]), {}
                )
            logs = self._train_on_whole(replica, micro_batches[0].data)
            return StepOutput(tf.stack([_loss_in(logs) / replica.count, rate]), logs)

    def test_step(self, replica: Replica, micro_batches: Sequence[MicroBatch]) -> dict[str, Any]:
        """Return what the model's step returned, unless the model is separable."""
        self._first_rows = rows_in(self._data.validation_example)
        with self._same_random_numbers():
            for data, shard in micro_batches:
                with self._sharded(replica, shard):
                    logs = undecorated(self.model.test_step)(data)
        return {} if self._is_separable else logs

    def _train_on_whole(self, replica: Replica, data: Any) -> dict[str, tf.Tensor]:
        train_step = undecorated(self.model.train_step)
        if replica.count == 1:
            return (self._with_xla("step", train_step) if self.uses_xla else train_step)(data)

        take_gradient = tf.GradientTape.gradient
        is_within_gradient = False

        def gradient(tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
            nonlocal is_within_gradient
            if is_within_gradient or sharder.shard or not sharder.can_communicate:
                return take_gradient(tape, target, sources, *args, **kwargs)
            is_within_gradient = True  # A custom gradient may use a tape of its own.
            own = take_gradient(tape, target, sources, *args, **kwargs)
            is_within_gradient = False
            flat = map(tf.nest.flatten, (own, sources))
            means = self._mean_gradients(replica, sharder.sharded_variables, *flat)
            return tf.nest.pack_sequence_as(own, means)

        with (
            self._sharded(replica, None) as sharder,
            replaced(tf.GradientTape, "gradient", gradient),
            replaced(tf, "gradients", _refuse_tf_gradients),
        ):
            return train_step(data)

    def _mean_gradients(
        self, replica: Replica, sharded: set[int], gradients: list[Gradient], sources: list[Any]
    ) -> list[Gradient]:
        """Only weights' gradients are sent. A tensor's is the same on all replicas already."""
        places = [
            i for i, source in enumerate(sources) if isinstance(unwrapped(source), tf.Variable)
        ]
        variables = [unwrapped(sources[place]) for place in places]
        own = [gradients[place] for place in places]
        own_slices = self._own_slices(variables, sharded)
        sums = gradient_sums.sum_over_replicas(replica, own, variables, own_slices)
        means = list(gradients)
        for place, total in zip(places, sums, strict=True):
            means[place] = gradient_sums.scaled(total, 1 / replica.count)
        return means

    def _train_on_shards(self, replica: Replica, micro_batches: Sequence[MicroBatch]) -> tf.Tensor:
        """Returns this replica's part of the batch's loss."""
        variables = self.model.trainable_weights
        seeds = [v.value for v in self.model.variables if v.name == "seed_generator_state"]
        first_seeds = [tf.identity(seed) for seed in seeds] if len(micro_batches) > 1 else None

        def backward(micro_batch: MicroBatch) -> Backward:
            for seed, value in zip(seeds, first_seeds or (), strict=False):
                seed.assign(value)  # Each takes its own rows of the same dropout masks.
            function = partial(self._backward, replica, micro_batch.shard)
            if self.uses_xla and not self._communicates(replica, micro_batch.shard):
                return self._with_xla((replica.count, micro_batch.shard), function)(
                    micro_batch.data
                )
            return function(micro_batch.data)

        def add(some: Backward, other: Backward) -> Backward:
            own_slices = self._own_slices(variables, self._sharded_variables)
            pairs = (some.gradients, other.gradients, own_slices)
            return Backward(some.loss + other.loss, list(map(gradient_sums.add, *pairs)))

        own = accumulate(backward, micro_batches, add)
        sharded = self._sharded_variables if micro_batches[0].shard else set()
        own_slices = self._own_slices(variables, sharded)
        sums = gradient_sums.sum_over_replicas(replica, own.gradients, variables, own_slices)
        (self._with_xla("update", self._update) if self.uses_xla else self._update)(sums)
        return own.loss

    def _backward(self, replica: Replica, shard: Shard | None, data: Any) -> Backward:
        """Run the model's step up to its optimizer, with the loss weighted by the shard's rows."""
        optimizer = self.model.optimizer
        fraction = shard.rows / shard.total if shard else 1 / replica.count
        scale_loss = optimizer.scale_loss
        losses = []
        gradients: list[Gradient] = []

        def weigh(loss: tf.Tensor) -> tf.Tensor:
            losses.append(tf.cast(loss, tf.float32) * fraction)
            return scale_loss(loss * fraction)

        def catch(pairs: Any) -> None:
            gradients.extend(gradient for gradient, _ in pairs)

        with (
            replaced(optimizer, "scale_loss", weigh),
            replaced(optimizer, "apply_gradients", catch),
            self._sharded(replica, shard),
        ):
            self.model.train_step(data)
        return Backward(losses[0], gradients)

    def _update(self, gradients: Sequence[Gradient]) -> None:
        self.model.optimizer.apply(gradients, self.model.trainable_weights)

    @contextmanager
    def _sharded(self, replica: Replica, shard: Shard | None) -> Iterator[Sharder]:
        """A separable model's metrics are summed over the replicas, so each row must count once.

        It gets a whole batch only if that is too small to split. All replicas then compute it, and
        the first one counts it.
        """
        sharder = Sharder(replica, self._program.inventory, self._plan)
        is_spare = self._is_separable and shard is None and replica.index > 0
        metrics = [variable.value for variable in self.model.metrics_variables] if is_spare else []
        before = [tf.identity(variable) for variable in metrics]
        with ExitStack() as stack:
            stack.enter_context(weighing_output_losses(self.model, shard, self._first_rows))
            if shard or (replica.count > 1 and not self._is_separable):
                stack.enter_context(sharder.tracing(shard))
            yield sharder
        for variable, value in zip(metrics, before, strict=True):
            variable.assign(value)
        self._sharded_variables |= sharder.sharded_variables
        self.has_local_statistics |= sharder.has_local_statistics

    def _communicates(self, replica: Replica, shard: Shard | None) -> bool:
        """Return whether the layers exchange rows or statistics, which XLA can't compile."""
        if shard is None:
            return False
        norms = batch_norm_layers(self.model)
        is_synchronized = any(needs_global_statistics(n, shard.total, replica.count) for n in norms)
        return is_synchronized or bool(self._plan.whole_batch)

    def _own_slices(self, variables: Sequence[Any], sharded: set[int]) -> list[bool]:
        """Return, for each, whether a shard's sparse gradient has slices that no other has.

        `sharded` has the `id` of each variable that has met a shard.
        """
        inventory = self._program.inventory.variables
        shared = {id(inventory[index]) for index in self._plan.batch_independent_slices}
        return [id(unwrapped(each)) in sharded - shared for each in variables]

    def _with_xla(self, name: Any, function: Callable[..., Any]) -> Callable[..., Any]:
        """Each is compiled once, though several graphs call it."""
        compiled = tf.function(function, jit_compile=True, autograph=False)
        return self._compiled.setdefault(name, compiled)

    def _learning_rate(self) -> tf.Tensor:
        """A model with optimizers of its own may never use the one that `compile` gave it."""
        optimizer = self.model.optimizer
        is_used = optimizer is not None and optimizer.built
        return tf.cast(optimizer.learning_rate if is_used else float("nan"), tf.float32)

    @contextmanager
    def _same_random_numbers(self) -> Iterator[None]:
        """Noise that the user's code draws for the whole batch must agree on all replicas."""
        graph = tf.compat.v1.get_default_graph()
        graph.seed = self.trace_seed
        graph._auto_random_seed = 0  # This worker's other replicas have drawn from the same graph.
        global_state.set_global_attribute(SEED_GENERATOR, self._program.seed_generator)
        with ExitStack() as stack:  # Afterwards each rank's dataset augments in its own way again.
            stack.callback(random.setstate, random.getstate())
            stack.callback(np.random.set_state, np.random.get_state())
            seed_globally(self.trace_seed)
            yield


def _loss_in(logs: Any) -> tf.Tensor:
    """Return the number that the run's history shows as the loss: `loss`, or else the first."""
    values = [logs.get("loss"), *logs.values()] if isinstance(logs, dict) else []
    tensors = (tf.convert_to_tensor(each) for each in values if tf.is_tensor(each))
    return tf.cast(next((each for each in tensors if each.shape.rank == 0), 0.0), tf.float32)


def _refuse_tf_gradients(*_: Any, **__: Any) -> None:
    raise RunFailed(
        "The workers can't average what tf.gradients gives. Use tf.GradientTape.",
        code="not_distributable",
    )
