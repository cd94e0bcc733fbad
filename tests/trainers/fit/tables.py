"""A small table, and two models for it. Each call gives the same weights."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

RNG = np.random.default_rng(0)
X = RNG.normal(size=(58, 5))
EXTRA = RNG.normal(size=(58, 2))
WEIGHTS = RNG.random(58)
Y = X @ RNG.normal(size=(5, 1))
LABELS = X[:, :3].argmax(axis=1)


class Spare(layers.Layer):
    """Its weight gets no gradient."""

    def build(self, shape):
        self.unused = self.add_weight(shape=(2, 2))

    def call(self, x):
        return x


def regression():
    keras.utils.set_random_seed(1)
    hidden = layers.Dense(7, "tanh", kernel_regularizer="l2", kernel_constraint="max_norm")
    square = layers.Lambda(lambda x: tf.square(x))
    model = keras.Sequential([keras.Input((5,)), hidden, Spare(), square, layers.Dense(1)])
    optimizer = keras.optimizers.SGD(0.05, 0.9, clipnorm=0.5, weight_decay=0.1)
    model.compile(optimizer, "huber", metrics=["mae"], weighted_metrics=["mse"])
    return model


def classifier(dropout=0.0, optimizer=None):
    keras.utils.set_random_seed(1)
    hidden = [layers.Dense(6, "relu"), layers.Dropout(dropout)]
    model = keras.Sequential([keras.Input((5,)), *hidden, layers.Dense(3, "softmax")])
    schedule = keras.optimizers.schedules.CosineDecay(0.05, 20)
    adam = keras.optimizers.Adam(schedule, global_clipnorm=0.3, use_ema=True, ema_momentum=0.5)
    model.compile(optimizer or adam, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
