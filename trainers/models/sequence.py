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
    """Three times it halves the sequence and widens it. Then it averages over what is left.

    With `coarse`, one convolution does the first two halvings.
    """
    x = layers.Rescaling(2, -1)(points)
    first = [(1.5, 8, 4)] if coarse else [(1, 5, 2), (1.5, 3, 2)]
    for width, kernel, stride in (*first, (2, 3, 2), (3, 3, 1)):
        x = activate(layers.Conv1D(int(filters * width), kernel, stride, "same", use_bias=False)(x))
    return layers.GlobalAveragePooling1D()(x)
