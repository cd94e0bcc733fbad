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
    """`filters` has the widths of the maps' three convolutions, or the first, which then doubles.

    `blocks` adds so many residual convolutions, at a quarter of the maps' size.
    """
    widths = filters if isinstance(filters, list) else [filters, 2 * filters, 4 * filters]

    def convolve(x: keras.KerasTensor, width: int, *shape: int | str) -> keras.KerasTensor:
        return activate(layers.Conv2D(width, *shape, use_bias=False)(x))

    images = keras.Input(input_shape[0], name="images")
    points = keras.Input(input_shape[1], name="points")
    x = convolve(convolve(images, widths[0], 4, 2, "same"), widths[1], 3, 2, "same")
    for _ in range(blocks):
        x = x + convolve(x, widths[1], 3, 1, "same")
    x = layers.GlobalAveragePooling2D()(convolve(x, widths[2], min(3, x.shape[1]), 1, "valid"))
    views = layers.Concatenate()([x, sequence.features(points, sequence_filters, coarse_sequence)])
    return keras.Model((images, points), classify(views, num_classes, dense, dropout), name="joint")
