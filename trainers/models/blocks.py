"""What our own models share."""

import keras
from keras import layers

# Keras's default of 0.99 lags too far behind in a run of a few minutes.
BATCH_NORM_MOMENTUM = 0.9


def activate(x: keras.KerasTensor, batch_norm: bool = True) -> keras.KerasTensor:
    """Apply BatchNorm, if asked for, and then SiLU."""
    if batch_norm:
        x = layers.BatchNormalization(momentum=BATCH_NORM_MOMENTUM)(x)
    return layers.Activation("silu")(x)


def classify(
    x: keras.KerasTensor, num_classes: int, dense: int, dropout: float, batch_norm: bool = True
) -> keras.KerasTensor:
    """Return logits, after a hidden layer unless `dense` is 0."""
    if dense:
        x = activate(layers.Dense(dense, use_bias=not batch_norm)(x), batch_norm)
    if dropout:
        x = layers.Dropout(dropout)(x)
    return layers.Dense(num_classes, name="logits")(x)
