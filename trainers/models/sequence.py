"""One-dimensional convolutions over the `points` encoding."""

import keras
from keras import layers

from trainers.models.blocks import activate, classify


def build(
    input_shape: tuple[int, int],
    num_classes: int,
    filters: int = 64,
    dense: int = 512,
    dropout: float = 0.1,
) -> keras.Model:
    points = keras.Input(input_shape, name="points")
    logits = classify(features(points, filters), num_classes, dense, dropout)
    return keras.Model(points, logits, name="sequence")


def features(points: keras.KerasTensor, filters: int, coarse: bool = False) -> keras.KerasTensor:
    """Return a vector for each sequence: halve and widen it three times, then average over it.

    With `coarse`, one convolution does the first two halvings.
    """
    x = layers.Rescaling(2, -1)(points)
    if coarse:
        x = _convolve(x, int(1.5 * filters), kernel_size=8, strides=4)
    else:
        x = _convolve(x, filters, kernel_size=5, strides=2)
        x = _convolve(x, int(1.5 * filters), kernel_size=3, strides=2)
    x = _convolve(x, 2 * filters, kernel_size=3, strides=2)
    x = _convolve(x, 3 * filters, kernel_size=3, strides=1)
    return layers.GlobalAveragePooling1D()(x)


def _convolve(
    x: keras.KerasTensor, filters: int, kernel_size: int, strides: int
) -> keras.KerasTensor:
    return activate(layers.Conv1D(filters, kernel_size, strides, "same", use_bias=False)(x))
