"""Convolutions over the maps and over the points of the `both` encoding, under one head."""

import keras
from keras import layers

from trainers.models import sequence
from trainers.models.blocks import activate, classify


def build(
    input_shape: tuple[tuple[int, int, int], tuple[int, int]],
    num_classes: int,
    filters: int | list[int] = 48,
    sequence_filters: int = 32,
    blocks: int = 0,
    dense: int = 768,
    dropout: float = 0.0,
    coarse_sequence: bool = False,
) -> keras.Model:
    """Return a model from (maps, points) to logits.

    `filters` has the widths of the maps' three convolutions, or the first, which then doubles.
    `blocks` adds that many residual convolutions, at a quarter of the maps' size.
    """
    widths = filters if isinstance(filters, list) else [filters, 2 * filters, 4 * filters]

    first, second, third = widths
    maps_shape, points_shape = input_shape
    images = keras.Input(maps_shape, name="images")
    points = keras.Input(points_shape, name="points")

    x = _convolve(images, first, kernel_size=4, strides=2)
    x = _convolve(x, second, kernel_size=3, strides=2)
    for _ in range(blocks):
        x = x + _convolve(x, second, kernel_size=3)
    x = _convolve(x, third, kernel_size=min(3, x.shape[1]), padding="valid")
    x = layers.GlobalAveragePooling2D()(x)
    views = layers.Concatenate()([x, sequence.features(points, sequence_filters, coarse_sequence)])
    return keras.Model((images, points), classify(views, num_classes, dense, dropout), name="joint")


def _convolve(
    x: keras.KerasTensor, filters: int, kernel_size: int, strides: int = 1, padding: str = "same"
) -> keras.KerasTensor:
    return activate(layers.Conv2D(filters, kernel_size, strides, padding, use_bias=False)(x))
