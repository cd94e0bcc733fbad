"""The optimizers, for one replica's copy of the weights. The gradients are already reduced.

Ours compute what Keras's do, and keep their state in the same order. But Keras takes a dozen small
operations for each weight where TensorFlow has a fused one.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, Protocol

import keras
import tensorflow as tf

from trainers import config

MATRIX_RATE = 8  # Muon's steps for matrices, as a multiple of the learning rate
SMALLEST_MATRIX = 8
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
EPSILON = 1e-7


class Updater(Protocol):
    @property
    def state(self) -> Sequence[Any]: ...

    def rate_at(self, progress: float) -> float: ...

    def set_rate(self, rate: float) -> None:
        """As a callback has asked."""

    def apply(self, gradients: Sequence[tf.Tensor], rate: tf.Tensor) -> None: ...


class KerasOptimizer:
    """The one that a model was compiled with. It has its own schedule, clipping and averages."""

    def __init__(self, model: keras.Model, unused: Collection[int]) -> None:
        self._variables, self._unused = model.trainable_variables, unused
        if not model.optimizer.built:
            model.optimizer.build(self._variables)
        # The step scales the loss itself, since all ranks must agree on an overflow.
        self._optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)

    @property
    def state(self) -> Sequence[Any]:
        return self._optimizer.variables

    def rate_at(self, progress: float) -> float:
        return float(self._optimizer.learning_rate)

    def set_rate(self, rate: float) -> None:
        self._optimizer.learning_rate = rate

    def apply(self, gradients: Sequence[tf.Tensor], rate: tf.Tensor) -> None:
        scale = self._optimizer.loss_scale_factor or 1  # It divides by that.
        used = [index for index in range(len(gradients)) if index not in self._unused]
        self._optimizer.apply(
            [gradients[i] * scale for i in used], [self._variables[i] for i in used]
        )


class Optimizer:
    """A recipe's. A rate that a callback sets is the peak of its schedule."""

    def __init__(
        self, settings: config.Optimizer, weights: Sequence[tf.Variable], precision: str
    ) -> None:
        self._settings, self._weights = settings, weights
        self._matrices = _hidden_matrices(weights) if settings.name == "muon" else set()
        self._orthogonalise_in = "bfloat16" if precision == "bfloat16" else "float32"
        slots = 2 if settings.name != "sgd" else int(settings.momentum > 0)
        self._slots = [[_zeros_beside(weight) for _ in range(slots)] for weight in weights]
        with tf.device(weights[0].device):
            self._steps, self._rate = tf.Variable(0, dtype=tf.int64), tf.Variable(0.0)

    @property
    def state(self) -> list[tf.Variable]:
        return [self._steps, self._rate, *(slot for slots in self._slots for slot in slots)]

    def rate_at(self, progress: float) -> float:
        return self._settings.rate_at(progress)

    def set_rate(self, rate: float) -> None:
        self._settings = self._settings.model_copy(update={"learning_rate": rate})

    def apply(self, gradients: Sequence[tf.Tensor], rate: tf.Tensor) -> None:
        settings = self._settings
        self._rate.assign(rate)
        steps = tf.cast(self._steps.assign_add(1), tf.float32)
        betas = settings.momentum, 0.99 if settings.name == "muon" else 0.999
        scalars = [rate, rate * settings.weight_decay, *betas, *(beta**steps for beta in betas)]
        as_type = {
            dtype: [tf.cast(scalar, dtype) for scalar in scalars]
            for dtype in {weight.dtype for weight in self._weights}
        }
        for index, (weight, gradient) in enumerate(zip(self._weights, gradients, strict=True)):
            rate, decay, beta_1, beta_2, power_1, power_2 = as_type[weight.dtype]
            slots = self._slots[index]
            if settings.name in ("adamw", "muon") and len(weight.shape) > 1:
                weight.assign_sub(weight * decay, read_value=False)
            if index in self._matrices:
                self._muon(weight, slots[0], gradient, rate, beta_1)
            elif settings.name != "sgd":
                tf.raw_ops.ResourceApplyAdam(
                    var=weight.handle, m=slots[0].handle, v=slots[1].handle, grad=gradient, lr=rate,
                    beta1=beta_1, beta2=beta_2, beta1_power=power_1, beta2_power=power_2,
                    epsilon=tf.constant(EPSILON, weight.dtype),
                )  # fmt: skip
            elif slots:
                tf.raw_ops.ResourceApplyKerasMomentum(
                    var=weight.handle,
                    accum=slots[0].handle,
                    lr=rate,
                    grad=gradient,
                    momentum=beta_1,
                )
            else:
                weight.assign_sub(rate * gradient, read_value=False)

    def _muon(
        self,
        weight: tf.Variable,
        slot: tf.Variable,
        gradient: tf.Tensor,
        rate: tf.Tensor,
        beta: tf.Tensor,
    ) -> None:
        """Move along the orthogonalised momentum. By Keller Jordan and others, 2024."""
        momentum = slot * beta + gradient
        slot.assign(momentum, read_value=False)
        direction = orthogonalised(gradient + beta * momentum, self._orthogonalise_in)
        weight.assign_sub(direction * (MATRIX_RATE * rate), read_value=False)


def _zeros_beside(weight: tf.Variable) -> tf.Variable:
    with tf.device(weight.device):
        return tf.Variable(tf.zeros(weight.shape, weight.dtype), trainable=False)


def _hidden_matrices(weights: Sequence[tf.Variable]) -> set[int]:
    hidden = [index for index, weight in enumerate(weights) if len(weight.shape) > 1][:-1]
    sides = {i: (math.prod(weights[i].shape[:-1]), weights[i].shape[-1]) for i in hidden}
    return {index for index in hidden if min(sides[index]) >= SMALLEST_MATRIX}


def orthogonalised(values: tf.Tensor, dtype: str = "float32") -> tf.Tensor:
    """The matrix of all axes by the last, with its larger singular values brought near 1."""
    matrix = tf.reshape(values, [-1, values.shape[-1]])
    matrix = tf.cast(matrix * tf.math.rsqrt(2 * tf.nn.l2_loss(matrix) + 1e-20), dtype)
    tall, identity = matrix.shape[0] >= matrix.shape[1], tf.eye(min(matrix.shape), dtype=dtype)
    for turn in range(3):
        gram = tf.matmul(matrix, matrix, transpose_a=tall, transpose_b=not tall)
        square, (a, b, c) = gram @ gram, NEWTON_SCHULZ
        if turn == 0:  # A closer bound on the largest singular value saves two of the usual five.
            gain = (2 * tf.nn.l2_loss(tf.cast(square, tf.float32)) + 1e-20) ** -0.125
            a, b, c = (tf.cast(f * gain**power, dtype) for f, power in ((a, 1), (b, 3), (c, 5)))
        factor = a * identity + b * gram + c * square
        matrix = matrix @ factor if tall else factor @ matrix
    return tf.reshape(tf.cast(matrix, values.dtype), values.shape)
