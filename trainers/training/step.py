"""The train step: one graph for the gradients and their all-reduce, and one for the update.

Keras 3's `fit` fails under MultiWorkerMirroredStrategy, and its clipping, loss scaling and
accumulation act on each worker's own gradient. Here all three act on the reduced gradient, so
every rank decides alike.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trainers.config import Config
from trainers.models.factory import ModelFactory
from trainers.runs.checkpoints import Arrays
from trainers.strokes.encode import Inputs
from trainers.training.buckets import Buckets, split_like
from trainers.training.devices import choose_precision
from trainers.training.faster_layers import speed_up
from trainers.training.optimizers import Optimizer
from trainers.training.replicas import Replicas, all_reduce
from trainers.training.schedule import NO_ORDERS, Orders


class Gradients(NamedTuple):
    buckets: Any  # for each of this worker's replicas, and still on its device
    waited: float  # seconds, from when ours were ready until their sum was
    norm: float
    loss: float
    top1: float
    orders: Orders


class Step:
    def __init__(self, replicas: Replicas, factory: ModelFactory, config: Config) -> None:
        """All ranks must meet here: making a model's variable is a collective."""
        self._replicas, self._factory, self._config = replicas, factory, config
        self.precision = choose_precision(config.precision, replicas)
        with replicas.strategy.scope():
            self.model = factory.build(self.precision)
            speed_up(self.model)
            # Validation must describe the model that is saved, which is float32.
            self._judged = self.model if self.precision == "float32" else factory.build()
        self._seeds = [v for v in self.model.variables if v.name == "seed_generator_state"]
        self.weights = replicas.copies(self.model.trainable_variables)
        self.buckets = Buckets(self.weights[0])
        self._optimizers = [
            Optimizer(config.optimizer, own, self.precision) for own in self.weights
        ]
        with tf.device(replicas.host):
            self._landing, self._ready_at = tf.Variable(0.0), tf.Variable(0.0, dtype=tf.float64)

        # `xla.compile_step` replaces these two, before anything is traced.
        self.backward: Callable[..., list[tf.Tensor]] = self._backward
        self.update: Callable[..., None] = self._update
        self.own_gradients = replicas.function(self._own_gradients)
        self.summed_gradients = tf.function(self._summed_gradients, autograph=False)
        self.update_all = tf.function(self._update_all, autograph=False)
        self._add = replicas.function(_add)
        self._logits = replicas.function(lambda images: self._forward(self._judged, images, False))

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
        waited, norm, loss, top1, *heard = figures.numpy().tolist()
        return Gradients(buckets, waited, norm, loss, top1, Orders(*heard))

    def apply(self, gradients: Gradients, learning_rate: float) -> None:
        limit = self._config.optimizer.clip_norm
        factor = limit / gradients.norm if limit and gradients.norm > limit else 1.0
        self.update_all(gradients.buckets, tf.constant([learning_rate, factor], tf.float32))

    def ready_at(self) -> float:
        """When this worker's own gradients were last ready to send. Any thread may ask."""
        return float(self._ready_at.numpy())

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """Gradients that are taken within the block leave no trace in BatchNorm's statistics."""
        state = [v for own in self._replicas.copies(self.model.non_trainable_weights) for v in own]
        before = [variable.numpy() for variable in state]
        yield
        for variable, value in zip(state, before, strict=True):
            variable.assign(value)

    def logits(self, images: Sequence[Inputs]) -> list[np.ndarray]:
        """Takes and gives one batch for each local replica."""
        spread = self._replicas.spread(
            [tf.nest.map_structure(tf.constant, each) for each in images]
        )
        return [each.numpy() for each in self._replicas.gather(self._logits(spread))]

    def equalize(self) -> None:
        """Average BatchNorm's statistics, which each replica gathers alone. All ranks meet here."""
        replicas, own = (
            self._replicas,
            list(filter(_is_per_replica, self.model.non_trainable_weights)),
        )
        if own and replicas.count > 1:
            sums = [sum(copy.numpy() for copy in replicas.gather(v.value)) for v in own]
            means = replicas.sum(np.concatenate([np.ravel(s) for s in sums])) / replicas.count
            for variable, mean in zip(own, split_like(means, own), strict=True):
                variable.assign(mean)

    def prepare_to_validate(self) -> None:
        """All ranks meet here."""
        self.equalize()
        if self._judged is not self.model:
            self._judged.set_weights(self.model.get_weights())

    def optimizer_state(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self._optimizers[0].state]

    def restore(self, arrays: Arrays) -> None:
        self.model.set_weights(arrays.model)
        for optimizer in self._optimizers:
            for variable, value in zip(optimizer.state, arrays.optimizer, strict=True):
                variable.assign(value)

    def plain_model(self) -> keras.Model:
        """A float32 copy that knows nothing of the strategy."""
        model = self._factory.build()
        model.set_weights(self.model.get_weights())
        return model

    def _backward(
        self,
        images: Inputs,
        labels: tf.Tensor,
        weights: tf.Tensor,
        key: tf.Tensor,
        loss_scale: tf.Tensor,
    ) -> list[tf.Tensor]:
        """Loss and top-1, then the buckets. `weights` add up to 1 over all that will be summed."""
        for index, state in enumerate(self._seeds):
            state.assign(tf.cast(key + tf.constant([index, 0], key.dtype), state.dtype))
        with tf.GradientTape() as tape:
            logits = self._forward(self.model, images, True)
            losses = _cross_entropy(labels, logits, self._config.label_smoothing)
            loss = tf.reduce_sum(weights * losses)
            for penalty in self.model.losses:
                loss += tf.reduce_sum(weights) * tf.reduce_sum(tf.cast(penalty, tf.float32))
            scaled = loss * loss_scale
        variables = self.model.trainable_variables
        buckets = self.buckets.pack(tape.gradient(scaled, variables, unconnected_gradients="zero"))
        if self.precision == "float16":
            buckets = [bucket / loss_scale for bucket in buckets]
        hits = tf.cast(tf.argmax(logits, 1, tf.int32) == labels, tf.float32)
        return [tf.stack([loss, tf.reduce_sum(weights * hits)]), *buckets]

    def _own_gradients(self, part: Sequence[Any], extras: tf.Tensor) -> list[tf.Tensor]:
        return self.backward(*part, extras[0])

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
        if self._config.optimizer.clip_norm:
            buckets = [bucket * rate_and_factor[1] for bucket in buckets]
        self._optimizers[local].apply(self.buckets.unpack(buckets), rate_and_factor[0])

    def _forward(self, model: keras.Model, images: Inputs, training: bool) -> tf.Tensor:
        to_floats = self._config.encoding.to_floats  # Batches travel to the device as bytes.
        floats = tf.nest.map_structure(lambda view: to_floats(tf.cast(view, tf.float32)), images)
        return tf.cast(model(floats, training=training), tf.float32)


def _add(some: Sequence[tf.Tensor], others: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [one + other for one, other in zip(some, others, strict=True)]


def _cross_entropy(labels: tf.Tensor, logits: tf.Tensor, smoothing: float) -> tf.Tensor:
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    if not smoothing:
        return losses
    # Against a target that spreads `smoothing` evenly over all classes.
    right = tf.reduce_sum(logits * tf.one_hot(labels, logits.shape[1]), 1)
    return losses + smoothing * (right - tf.reduce_mean(logits, 1))


def _is_per_replica(variable: keras.Variable) -> bool:
    """State that a forward pass changes. A frozen layer's weights are left exactly as they are."""
    return variable.dtype == "float32" and not variable.value.trainable
