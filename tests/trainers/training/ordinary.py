"""Models as tutorials write them."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers


class Spare(layers.Layer):
    def build(self, shape):
        self.unused = self.add_weight(shape=(8, 8))

    def call(self, x):
        return x


class Offsets(layers.Layer):
    def build(self, shape):
        self.table = tf.constant(np.sin(np.arange(shape[-1])), tf.float32)

    def call(self, x):
        return x + self.table


def stack(input_shape, *rest):
    return keras.Sequential([keras.Input(input_shape), layers.Flatten(), *rest])


def softmax(input_shape, num_classes):
    return keras.applications.MobileNet(input_shape, alpha=0.25, weights=None, classes=num_classes)


def unused_weight(input_shape, num_classes):
    return stack(input_shape, Spare(), layers.Dense(num_classes))


def lambda_with_a_global(input_shape, num_classes):
    return stack(input_shape, layers.Lambda(lambda x: tf.square(x)), layers.Dense(num_classes))


def sigmoid(input_shape, num_classes):
    return stack(input_shape, layers.Dense(num_classes, activation="sigmoid"))


def float32_constant(input_shape, num_classes):
    return stack(input_shape, layers.Dense(16), Offsets(), layers.Dense(num_classes))


def two_outputs(input_shape, num_classes):
    picture = keras.Input(input_shape)
    x = layers.Flatten()(picture)
    return keras.Model(picture, [layers.Dense(num_classes)(x), layers.Dense(1)(x)])


def compiled_sigmoid(input_shape, num_classes):
    model = sigmoid(input_shape, num_classes)
    model.compile("sgd", "binary_crossentropy", metrics=["categorical_accuracy"])
    return model


def compiled_two_outputs(input_shape, num_classes):
    model = two_outputs(input_shape, num_classes)
    sparse = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("sgd", [sparse, "mse"], [1, 0.01])
    return model


def dense_softmax(input_shape, num_classes):
    return stack(input_shape, layers.Dense(num_classes, activation="softmax"))


def dense_logits(input_shape, num_classes):
    return stack(input_shape, layers.Dense(num_classes))


def recurrent(input_shape, num_classes):
    return keras.Sequential([keras.Input(input_shape), layers.LSTM(8), layers.Dense(num_classes)])
