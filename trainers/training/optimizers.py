"""The optimizers. Each is given gradients that have already been reduced."""

import math
from typing import Any

import keras
import tensorflow as tf

from trainers.config import Optimizer

MATRIX_RATE = 8  # Muon's steps for matrices, as a multiple of the learning rate
SMALLEST_MATRIX = 8
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def build_optimizer(
    config: Optimizer, variables: list[keras.Variable], precision: str
) -> keras.Optimizer:
    rate = config.learning_rate
    if config.name == "sgd":
        optimizer = keras.optimizers.SGD(rate, momentum=config.momentum)
    elif config.name == "adam":
        optimizer = keras.optimizers.Adam(rate, beta_1=config.momentum)
    else:
        if config.name == "muon":
            optimizer = Muon(config, "bfloat16" if precision == "bfloat16" else "float32")
        else:
            optimizer = keras.optimizers.AdamW(rate, config.weight_decay, beta_1=config.momentum)
        optimizer.exclude_from_weight_decay([v for v in variables if len(v.shape) < 2])
    optimizer.build(variables)
    # Keras would sum the gradients across replicas a second time.
    optimizer._all_reduce_sum_gradients = lambda gradients_and_variables: gradients_and_variables
    return optimizer


class Muon(keras.optimizers.AdamW):
    """Hidden matrices move along their orthogonalised momentum. The rest move as under AdamW.

    The method is by Keller Jordan and others, 2024. Keras's own version leaves out convolutions.
    """

    def __init__(self, config: Optimizer, dtype: str) -> None:
        super().__init__(config.learning_rate, config.weight_decay, config.momentum, 0.99)
        self._orthogonalise_in = dtype

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        hidden = [i for i, v in enumerate(variables) if len(v.shape) > 1][:-1]
        sides = {i: (math.prod(v.shape[:-1]), *v.shape[-1:]) for i, v in enumerate(variables)}
        self._matrices = tuple(i for i in hidden if min(sides[i]) >= SMALLEST_MATRIX)

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: tf.Tensor) -> None:
        index = self._get_variable_index(variable)
        if index not in self._matrices:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[index] * self.beta_1 + gradient
        self.assign(self._momentums[index], momentum)
        direction = orthogonalised(gradient + self.beta_1 * momentum, self._orthogonalise_in)
        self.assign_sub(variable, direction * (MATRIX_RATE * learning_rate))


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
