"""Stride-2 convolutions down to 4 by 4 or less, then one dense layer. Small enough for a CPU."""

import keras
from keras import layers

from trainers.models.blocks import activate, classify


def build(
    input_shape: tuple[int, int, int],
    num_classes: int,
    filters: int = 48,
    dense: int = 512,
    dropout: float = 0.1,
    batch_norm: bool = True,
) -> keras.Model:
    """Return a model from images to logits.

    The last convolution is twice `filters` wide, and each is twice as wide as the one before.
    """
    images = keras.Input(input_shape, name="images")
    x = images
    halvings = ((x.shape[1] - 1) // 4).bit_length()  # until the side is 4 or less
    for halvings_left in reversed(range(halvings)):
        width = max(2 * filters // 2**halvings_left, min(filters, 16))
        x = layers.Conv2D(width, 3, strides=2, padding="same", use_bias=not batch_norm)(x)
        x = activate(x, batch_norm)
    logits = classify(layers.Flatten()(x), num_classes, dense, dropout, batch_norm)
    return keras.Model(images, logits, name="small_cnn")
