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
    """The last convolution is twice `filters` wide, and each is twice as wide as the one before."""
    x = images = keras.Input(input_shape, name="images")
    halvings = ((x.shape[1] - 1) // 4).bit_length()
    for left in reversed(range(halvings)):
        width = max(2 * filters >> left, min(filters, 16))
        x = activate(layers.Conv2D(width, 3, 2, "same", use_bias=not batch_norm)(x), batch_norm)
    logits = classify(layers.Flatten()(x), num_classes, dense, dropout, batch_norm)
    return keras.Model(images, logits, name="small_cnn")
