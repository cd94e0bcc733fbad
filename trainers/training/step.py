"""The train step: one graph for the gradients and their all-reduce, and one for the update.

Keras 3's `fit` fails under MultiWorkerMirroredStrategy, and its clipping, loss scaling and
accumulation act on each worker's own gradient. Here all three act on the reduced gradient, so
every rank decides alike.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trainers.runs.checkpoints import Arrays
from trainers.training.buckets import Buckets, split_like
from trainers.training.objective import Objective
from trainers.training.optimizers import Updater
from trainers.training.replicas import Replicas, all_reduce
from trainers.training.schedule import NO_ORDERS, Orders


class Gradients(NamedTuple):
    buckets: Any  # for each of this worker's replicas, and still on its device
    waited: float  # seconds, from when ours were ready until their sum was
    norm: float
    loss: float
    figures: np.ndarray  # the objective's
    orders: Orders


class Step:
    """Each replica has a plain model, which knows nothing of the strategy.

    So a callback on one rank can call or save it, and wait for no other rank.
    """

    def __init__(
        self,
        replicas: Replicas,
        objectives: Sequence[Objective],
        optimizers: Sequence[Updater],
        precision: str,
        clip_norm: float | None = None,
    ) -> None:
        self._replicas, self._objectives, self._optimizers = replicas, objectives, optimizers
        self.precision, self._clip_norm = precision, clip_norm
        self._models = [objective.model for objective in objectives]
        self.objective, self.model, self.optimizer = objectives[0], self._models[0], optimizers[0]
        self.weights = [[v.value for v in model.trainable_variables] for model in self._models]
        self.buckets = Buckets(self.weights[0])
        with tf.device(replicas.host):
            self._landing, self._ready_at = tf.Variable(0.0), tf.Variable(0.0, dtype=tf.float64)

        # `xla.compile_step` replaces these two, before anything is traced.
        self.backward: Callable[..., list[tf.Tensor]] = self._backward
        self.update: Callable[..., None] = self._update
        self.own_gradients = replicas.function(self._own_gradients)
        self.summed_gradients = tf.function(
            self._summed_gradients, autograph=False, reduce_retracing=True
        )
        self.update_all = tf.function(self._update_all, autograph=False)
        self._add = replicas.function(_add)

    def gradients(
        self, parts: Sequence[Any], loss_scale: float, bits: int | None, orders: Orders = NO_ORDERS
    ) -> Gradients:
        """Summed over the parts of a slice and over replicas. It waits for the device once.

        They are sent in so many `bits`, and all ranks must meet here. With None, they stay within
        this worker.
        """
        said = [orders if replica == 0 else NO_ORDERS for replica in self._replicas.local]
        extras = self._replicas.spread(
            [tf.constant([loss_scale, *each], tf.float32) for each in said]
        )
        earlier = None
        for part in parts[:-1]:
            own = self.own_gradients(part, extras)
            earlier = own if earlier is None else self._add(earlier, own)
        buckets, figures = self.summed_gradients(parts[-1], extras, earlier, bits)
        (waited, norm), figures, heard = np.split(figures.numpy(), [2, -len(NO_ORDERS)])
        divisor = self.objective.divisor(figures) or 1.0
        loss, orders = float(figures[0]) / divisor, Orders(*heard.tolist())
        return Gradients(buckets, float(waited), float(norm) / divisor, loss, figures, orders)

    def apply(self, gradients: Gradients, learning_rate: float) -> None:
        limit, divisor = self._clip_norm, self.objective.divisor(gradients.figures)
        factor = limit / gradients.norm if limit and gradients.norm > limit else 1.0
        if divisor:  # Else this worker has had no share of the batch, and steps alone.
            scalars = tf.constant([learning_rate, factor / divisor], tf.float32)
            self.update_all(gradients.buckets, scalars)

    def set_rate(self, rate: float) -> None:
        for optimizer in self._optimizers:
            optimizer.set_rate(rate)

    def ready_at(self) -> float:
        """When this worker's own gradients were last ready to send. Any thread may ask."""
        return float(self._ready_at.numpy())

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """Gradients that are taken within the block leave no trace in BatchNorm's statistics."""
        state = [v for model in self._models for v in model.non_trainable_weights]
        before = [variable.numpy() for variable in state]
        yield
        for variable, value in zip(state, before, strict=True):
            variable.assign(value)

    def equalize(self) -> None:
        """Average BatchNorm's statistics, which each replica gathers alone. All ranks meet here."""
        replicas = self._replicas
        copies = [list(filter(_is_per_replica, m.non_trainable_weights)) for m in self._models]
        if copies[0] and replicas.count > 1:
            means = replicas.sum(np.sum(list(map(_flattened, copies)), axis=0)) / replicas.count
            for own in copies:
                _assign(own, means)

    def share_the_chiefs_weights(self) -> None:
        """They are sent only if some rank's differ. All ranks must meet here."""
        replicas, floats = self._replicas, [_floats(model) for model in self._models]
        if replicas.count == 1:
            return
        values = _flattened(floats[0])
        checksums = replicas.table(divmod(zlib.crc32(values.data), 1 << 16))
        if differ := (checksums != checksums[0]).any():
            values = replicas.sum(values if replicas.is_chief else np.zeros_like(values))
        for own in floats if differ else floats[1:]:
            _assign(own, values)

    def optimizer_state(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self.optimizer.state]

    def restore(self, arrays: Arrays) -> None:
        for model, optimizer in zip(self._models, self._optimizers, strict=True):
            model.set_weights(arrays.model)
            for variable, value in zip(optimizer.state, arrays.optimizer, strict=True):
                variable.assign(value)

    def _backward(
        self, local: int, inputs: Any, targets: Any, weights: Any, key: tf.Tensor, scale: tf.Tensor
    ) -> list[tf.Tensor]:
        """The objective's figures, then the buckets."""
        seeds = [v for v in self._models[local].variables if v.name == "seed_generator_state"]
        for index, state in enumerate(seeds):
            state.assign(tf.cast(key + tf.constant([index, 0], key.dtype), state.dtype))
        figures, gradients = self._objectives[local].backward(inputs, targets, weights, scale)
        buckets = self.buckets.pack(gradients)
        if self.precision == "float16":
            buckets = [bucket / scale for bucket in buckets]
        return [figures, *buckets]

    def _own_gradients(self, part: Sequence[Any], extras: tf.Tensor) -> list[tf.Tensor]:
        return self.backward(self._replicas.here(), *part, extras[0])

    def _summed_gradients(
        self, part: Any, extras: Any, earlier: Any, bits: int | None
    ) -> tuple[Any, tf.Tensor]:
        replicas = self._replicas
        if replicas.count == 1:
            bits = None

        def on_replica(
            part: Any, extras: tf.Tensor, earlier: Any
        ) -> tuple[tf.Tensor, list[tf.Tensor]]:
            own = self._own_gradients(part, extras)
            figures, *buckets = own if earlier is None else _add(earlier, own)
            sums = [tf.concat([figures, extras[1:]], 0), *buckets]
            if bits:  # Each bucket leaves when it is ready. The figures and orders stay exact.
                sums = [all_reduce(sums[0]), *(all_reduce(bucket, bits) for bucket in buckets)]
            return tf.stack([bucket[0] for bucket in buckets]), sums

        ready, sums = map(
            replicas.gather, replicas.strategy.run(on_replica, (part, extras, earlier))
        )
        with tf.device(replicas.devices[0] or None):
            if not bits and len(sums) > 1:
                sums = ([tf.add_n(same) for same in zip(*sums, strict=True)],) * len(sums)
            norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(bucket) for bucket in sums[0][1:]]))
        with tf.device(replicas.host):
            waited = 0.0
            if bits:
                since = self._ready_at.assign(self._time_when_known(ready))
                waited = tf.cast(self._time_when_known([norm]) - since, tf.float32)
            return [own[1:] for own in sums], tf.concat([[waited, norm], sums[0][0]], 0)

    def _time_when_known(self, values: Sequence[tf.Tensor]) -> tf.Tensor:
        """A GPU works behind its host, so only a value's arrival shows that it is computed."""
        landed = self._landing.assign(tf.add_n([tf.reduce_sum(value) for value in values]))
        with tf.control_dependencies([landed]):
            return tf.timestamp()

    def _update_all(self, buckets: Sequence[Any], rate_and_factor: tf.Tensor) -> None:
        for local, device in enumerate(self._replicas.devices):
            with tf.device(device or None):
                self.update(local, buckets[local], rate_and_factor)

    def _update(self, local: int, buckets: Sequence[tf.Tensor], rate_and_factor: tf.Tensor) -> None:
        buckets = [bucket * rate_and_factor[1] for bucket in buckets]
        self._optimizers[local].apply(self.buckets.unpack(buckets), rate_and_factor[0])


def _add(some: Sequence[tf.Tensor], others: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [one + other for one, other in zip(some, others, strict=True)]


def _floats(model: keras.Model) -> list[keras.Variable]:
    return [variable for variable in model.weights if "float" in variable.dtype]


def _flattened(variables: Sequence[keras.Variable]) -> np.ndarray:
    return np.concatenate([np.ravel(variable.numpy()) for variable in variables], dtype=np.float32)


def _assign(variables: Sequence[keras.Variable], values: np.ndarray) -> None:
    for variable, value in zip(variables, split_like(values, variables), strict=True):
        variable.assign(value)


def _is_per_replica(variable: keras.Variable) -> bool:
    """State that a forward pass changes. A frozen layer's weights are left exactly as they are."""
    return variable.dtype == "float32" and not variable.value.trainable
