"""The train step, in three parts that can be timed apart: gradients, all-reduce, update.

Keras 3's `fit` fails under MultiWorkerMirroredStrategy, and its clipping, loss scaling and
accumulation act on each worker's own gradient. Here all three act on the reduced gradient, so
every rank decides alike.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trainers.config import Config
from trainers.models.factory import ModelFactory
from trainers.runs.checkpoints import Arrays
from trainers.strokes.encode import Inputs
from trainers.training.devices import choose_precision
from trainers.training.faster_layers import speed_up
from trainers.training.optimizers import build_optimizer
from trainers.training.replicas import Replicas, all_reduce


class Orders(NamedTuple):
    """What rank 0 has decided. It travels with the gradients, so all ranks hear it at one step."""

    progress: float = 0.0
    validate: float = 0.0
    save: float = 0.0
    finish: float = 0.0
    stop: float = 0.0
    pause: float = 0.0


class Reduced(NamedTuple):
    packed: Any
    loss: float
    top1: float
    norm: float
    orders: Orders


_TAIL = 2 + len(Orders._fields)  # The packed vector is the gradients, loss, top-1 and orders.


class Step:
    def __init__(self, replicas: Replicas, factory: ModelFactory, config: Config) -> None:
        """All ranks must meet here: making a variable is a collective."""
        self._replicas, self._factory, self._config = replicas, factory, config
        self.precision = choose_precision(config.precision, replicas)
        with replicas.strategy.scope():
            self.model = factory.build(self.precision)
            speed_up(self.model)
            variables = self.model.trainable_variables
            self.optimizer = build_optimizer(config.optimizer, variables, self.precision)
            # Validation must describe the model that is saved, which is float32.
            self._judged = self.model if self.precision == "float32" else factory.build()
        self._seeds = [v for v in self.model.variables if v.name == "seed_generator_state"]

        def on_replicas(function: Any) -> Any:
            return tf.function(
                lambda *values: replicas.strategy.run(function, values), autograph=False
            )

        self._gradients = on_replicas(self._replica_gradients)
        self._add = on_replicas(lambda one, other: one + other)
        self._reduce = on_replicas(self._replica_reduce)
        self._logits = on_replicas(lambda images: self._forward(self._judged, images, False))
        self._apply = tf.function(self._set_rate_and_apply, autograph=False)

    def gradients(self, parts: Sequence[Any], loss_scale: float, orders: Orders) -> Any:
        """This worker's packed gradients, summed over the parts of its slice."""
        replicas, total = self._replicas, None
        for part in parts:
            said = [orders if total is None and r == 0 else Orders() for r in replicas.local]
            extras = replicas.spread(
                [tf.constant([loss_scale, *each], tf.float32) for each in said]
            )
            packed, last = self._gradients(*part, extras)
            total = packed if total is None else self._add(total, packed)
        for value in replicas.gather(last):
            value.numpy()  # A GPU works ahead of us. Wait, or its time would count as `reduce`'s.
        return total

    def reduce(self, packed: Any) -> Reduced:
        """All ranks must meet here."""
        total, tail = self._reduce(packed)
        norm, loss, top1, *orders = self._replicas.gather(tail)[0].numpy().tolist()
        return Reduced(total, loss, top1, norm, Orders(*orders))

    def apply(self, reduced: Reduced, learning_rate: float) -> None:
        limit = self._config.optimizer.clip_norm
        factor = limit / reduced.norm if limit and reduced.norm > limit else 1.0
        self._apply(reduced.packed, tf.constant([learning_rate, factor], tf.float32))

    def logits(self, images: Sequence[Inputs]) -> list[np.ndarray]:
        """Takes and gives one batch for each local replica."""
        spread = self._replicas.spread(
            [tf.nest.map_structure(tf.constant, each) for each in images]
        )
        return [each.numpy() for each in self._replicas.gather(self._logits(spread))]

    def equalize(self) -> None:
        """Average BatchNorm's statistics, which each replica gathers alone. All ranks meet here."""
        own = [v for v in self.model.non_trainable_weights if _is_per_replica(v)]
        if own and self._replicas.count > 1:
            sums = [sum(copy.numpy() for copy in self._replicas.gather(v.value)) for v in own]
            means = (
                self._replicas.sum(np.concatenate([np.ravel(s) for s in sums]))
                / self._replicas.count
            )
            for variable, mean in zip(own, _split(means, own), strict=True):
                variable.assign(mean)

    def prepare_to_validate(self) -> None:
        """All ranks meet here."""
        self.equalize()
        if self._judged is not self.model:
            self._judged.set_weights(self.model.get_weights())

    def snapshot(self) -> Arrays:
        return Arrays(self.model.get_weights(), [v.numpy() for v in self.optimizer.variables])

    def restore(self, arrays: Arrays) -> None:
        self.model.set_weights(arrays.model)
        self.optimizer.set_weights(arrays.optimizer)

    def plain_model(self) -> keras.Model:
        """A float32 copy that knows nothing of the strategy."""
        model = self._factory.build()
        model.set_weights(self.model.get_weights())
        return model

    def _replica_gradients(
        self, images: Inputs, labels: tf.Tensor, weights: tf.Tensor, key: tf.Tensor, extras: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`weights` add up to 1 over the global batch, so the all-reduce gives the mean."""
        loss_scale, orders = extras[0], extras[1:]
        for index, state in enumerate(self._seeds):
            state.assign(tf.cast(key + tf.constant([index, 0], key.dtype), state.dtype))
        variables = self.model.trainable_variables
        with tf.GradientTape() as tape:
            logits = self._forward(self.model, images, True)
            losses = _cross_entropy(labels, logits, self._config.label_smoothing)
            loss = tf.reduce_sum(weights * losses)
            for penalty in self.model.losses:
                loss += tf.reduce_sum(weights) * tf.reduce_sum(tf.cast(penalty, tf.float32))
            scaled = loss * loss_scale
        gradients = tape.gradient(scaled, variables, unconnected_gradients="zero")
        flat = [tf.reshape(tf.cast(tf.convert_to_tensor(g), tf.float32), [-1]) for g in gradients]
        if self.precision == "float16":
            flat = [gradient / loss_scale for gradient in flat]
        hits = tf.cast(tf.argmax(logits, 1, tf.int32) == labels, tf.float32)
        packed = tf.concat([*flat, [loss, tf.reduce_sum(weights * hits)], orders], 0)
        return packed, packed[0]

    def _replica_reduce(self, packed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        total = all_reduce(packed) if self._replicas.count > 1 else packed
        norm = tf.sqrt(2 * tf.nn.l2_loss(total[:-_TAIL]))
        return total, tf.concat([[norm], total[-_TAIL:]], 0)

    def _set_rate_and_apply(self, packed: Any, rate_and_factor: tf.Tensor) -> None:
        self.optimizer.learning_rate.assign(rate_and_factor[0])
        self._replicas.strategy.run(self._replica_apply, (packed, rate_and_factor[1]))

    def _replica_apply(self, packed: tf.Tensor, factor: tf.Tensor) -> None:
        if self._config.optimizer.clip_norm:
            packed *= factor
        variables = self.model.trainable_variables
        self.optimizer.apply(_split(packed[:-_TAIL], variables), variables)

    def _forward(self, model: keras.Model, images: Inputs, training: bool) -> tf.Tensor:
        to_floats = self._config.encoding.to_floats  # Batches travel to the device as bytes.
        floats = tf.nest.map_structure(lambda view: to_floats(tf.cast(view, tf.float32)), images)
        return tf.cast(model(floats, training=training), tf.float32)


def _cross_entropy(labels: tf.Tensor, logits: tf.Tensor, smoothing: float) -> tf.Tensor:
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    if not smoothing:
        return losses
    # Against a target that spreads `smoothing` evenly over all classes.
    right = tf.reduce_sum(logits * tf.one_hot(labels, logits.shape[1]), 1)
    return losses + smoothing * (right - tf.reduce_mean(logits, 1))


def _split(flat: Any, variables: Sequence[keras.Variable]) -> list[tf.Tensor]:
    pieces = tf.split(flat, [math.prod(variable.shape) for variable in variables])
    return [
        tf.cast(tf.reshape(p, v.shape), v.dtype) for p, v in zip(pieces, variables, strict=True)
    ]


def _is_per_replica(variable: keras.Variable) -> bool:
    """State that a forward pass changes. A frozen layer's weights are left exactly as they are."""
    return variable.dtype == "float32" and not variable.value.trainable
