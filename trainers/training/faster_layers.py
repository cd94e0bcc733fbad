"""Faster ways to train two of Keras's layers. They keep their class, so saved models stay plain."""

from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

MOST_PLACES = 64  # in a convolution's output. Above this, oneDNN's own kernels are as fast.


def speed_up(model: keras.Model) -> None:
    on_cpu = _is_on_the_cpu()
    for layer in model._flatten_layers():
        if type(layer) is keras.layers.BatchNormalization:
            if layer.scale and layer.center and not (layer.synchronized or layer.renorm):
                layer.call = partial(_batch_norm, layer)
        elif on_cpu and type(layer) in (keras.layers.Conv1D, keras.layers.Conv2D):
            simple = layer.groups == 1 and set(layer.dilation_rate) == {1}
            if simple and layer.data_format == "channels_last" and layer.padding != "causal":
                layer.convolution_op = partial(_convolve, layer)


def _is_on_the_cpu() -> bool:
    return not tf.config.get_visible_devices("GPU")


def _convolve(layer: Any, inputs: tf.Tensor, kernel: Any) -> tf.Tensor:
    """A small convolution as a matrix product, which makes the kernel's gradient far cheaper."""
    known = inputs.shape[1:].is_fully_defined()
    places = layer.compute_output_shape(tuple(inputs.shape))[1:-1]
    if not known or np.prod(places) > MOST_PLACES:
        return type(layer).convolution_op(layer, inputs, kernel)
    sides, channels = inputs.shape[1:-1], inputs.shape[-1]
    padding, windows = _windows(tuple(sides), places, layer.kernel_size, layer.strides)

    @tf.custom_gradient
    def convolve(x: tf.Tensor, weights: tf.Tensor) -> Any:
        padded = tf.pad(x, [(0, 0), *padding, (0, 0)])
        cells = tf.reshape(padded, [-1, np.prod(padded.shape[1:-1]), channels])
        matrix = tf.reshape(weights, [-1, layer.filters])
        patches = tf.reshape(tf.gather(cells, windows, axis=1), [-1, matrix.shape[0]])

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            of_matrix = tf.matmul(patches, tf.reshape(upstream, [-1, layer.filters]), True)
            strides, mode = layer.strides, layer.padding.upper()
            of_x = tf.nn.conv_transpose(upstream, weights, tf.shape(x), strides, mode)
            return of_x, tf.reshape(of_matrix, weights.shape)

        return tf.reshape(patches @ matrix, [-1, *places, layer.filters]), gradients

    return convolve(inputs, keras.ops.cast(keras.ops.convert_to_tensor(kernel), inputs.dtype))


def _windows(
    sides: tuple[int, ...], places: tuple[int, ...], size: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[list[tuple[int, int]], np.ndarray]:
    """The padding that TensorFlow would add, and the padded cells under each window in turn."""
    missing = np.maximum((np.array(places) - 1) * strides + size - sides, 0)
    cells = np.arange(np.prod(missing + sides), dtype=np.int32).reshape(missing + sides)
    windows = np.lib.stride_tricks.sliding_window_view(cells, size)
    taken = windows[tuple(slice(None, None, stride) for stride in strides)]
    return [(gap // 2, gap - gap // 2) for gap in missing.tolist()], taken.ravel()


def _batch_norm(
    layer: keras.layers.BatchNormalization,
    inputs: tf.Tensor,
    training: bool | None = None,
    mask: tf.Tensor | None = None,
) -> tf.Tensor:
    """One operation, where Keras 3 has a dozen that each pass over the activations."""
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
