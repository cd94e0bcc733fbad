"""BatchNorm as one TensorFlow operation, in training.

Keras 3 spells it out in a dozen float32 operations, each a pass over the activations. The layers
keep their class, so a saved model stays plain Keras.
"""

from functools import partial

import keras
import tensorflow as tf


def fuse_batch_norm(model: keras.Model) -> None:
    for layer in model._flatten_layers():
        plain = type(layer) is keras.layers.BatchNormalization
        if plain and layer.scale and layer.center and not (layer.synchronized or layer.renorm):
            layer.call = partial(_call, layer)


def _call(
    layer: keras.layers.BatchNormalization,
    inputs: tf.Tensor,
    training: bool | None = None,
    mask: tf.Tensor | None = None,
) -> tf.Tensor:
    channels_last = layer.axis in (-1, len(inputs.shape) - 1)
    if not (training and layer.trainable and channels_last and mask is None):
        return type(layer).call(layer, inputs, training, mask)
    shape = keras.ops.shape(inputs)
    pictures = inputs if len(shape) == 4 else tf.reshape(inputs, [-1, 1, 1, shape[-1]])
    outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        pictures, layer.gamma.value, layer.beta.value, epsilon=layer.epsilon
    )
    count = tf.cast(tf.size(inputs) // shape[-1], tf.float32)
    variance *= (count - 1) / count  # Keras keeps the biased one.
    for average, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        average.assign(average.value * layer.momentum + value * (1 - layer.momentum))
    return outputs if len(shape) == 4 else tf.reshape(outputs, shape)
