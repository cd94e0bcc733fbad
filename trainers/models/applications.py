"""The networks of `keras.applications`, trained from scratch."""

import inspect
from typing import Any

import keras
from keras import layers

from trainers.models.blocks import BATCH_NORM_MOMENTUM, classify


def build(
    input_shape: tuple[int, int, int],
    num_classes: int,
    dropout: float = 0.0,
    alpha: float | None = None,
    *,
    network: str,
) -> keras.Model:
    """`alpha` scales the width of a MobileNet."""
    make = getattr(keras.applications, network)
    options: dict[str, Any] = {} if alpha is None else {"alpha": alpha}
    if "include_preprocessing" in inspect.signature(make).parameters:
        options["include_preprocessing"] = False  # It would expect photographs, from 0 to 255.
    body = make(include_top=False, weights=None, input_shape=input_shape, pooling="avg", **options)
    for layer in body.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = min(layer.momentum, BATCH_NORM_MOMENTUM)
    logits = classify(body.output, num_classes, 0, dropout)
    return keras.Model(body.input, logits, name=network.lower())
