"""Stride-2 convolutions down to 4 by 4, then one dense layer. Small enough for a CPU."""

import keras
from keras import layers


def build(
    input_shape: tuple[int, int, int],
    num_classes: int,
    filters: int = 48,
    dense: int = 512,
    dropout: float = 0.1,
    batch_norm: bool = True,
) -> keras.Model:
    """`filters` is the width at 8 by 8. It doubles each time that the picture halves."""

    def activate(x: keras.KerasTensor) -> keras.KerasTensor:
        # Keras's default momentum of 0.99 lags too far behind in a run of a few minutes.
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x) if batch_norm else x)

    x = images = keras.Input(input_shape)
    while x.shape[1] > 4:
        width = max(filters * 16 // x.shape[1], min(filters, 16))
        x = activate(layers.Conv2D(width, 3, 2, "same", use_bias=not batch_norm)(x))
    x = activate(layers.Dense(dense, use_bias=not batch_norm)(layers.Flatten()(x)))
    logits = layers.Dense(num_classes, dtype="float32")(layers.Dropout(dropout)(x))
    return keras.Model(images, logits, name="small_cnn")
