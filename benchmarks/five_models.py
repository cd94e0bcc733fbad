"""Five kinds of model that people train, on generated data, and the ways to time a step of each.

It imports nothing of Sketchray's at its top, so that it also runs where there is only JAX.
"""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

BATCH_SIZE = 64
EPOCHS = 6  # The first two trace and warm up.
Task = tuple[Any, Any, np.ndarray, np.ndarray]  # a model, its loss, and one epoch's data


def augmented_cnn(rng: np.random.Generator) -> Task:
    import keras
    from keras import layers, ops

    def focal(labels: Any, logits: Any) -> Any:
        losses = ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)
        return (1 - ops.exp(-losses)) ** 2 * losses

    # Keras wouldn't compile a rotation or a translation, which would slow JAX many times over.
    augment = [layers.RandomFlip("horizontal"), layers.RandomContrast(0.2, (0, 1))]
    body = [layers.Conv2D(width, 3, 2, "same", activation="relu") for width in (32, 64, 128)]
    head = [layers.GlobalAveragePooling2D(), layers.Dropout(0.2), layers.Dense(10)]
    model = keras.Sequential([keras.Input((32, 32, 3)), *augment, *body, *head])
    rows = 40 * BATCH_SIZE
    return model, focal, rng.random((rows, 32, 32, 3), np.float32), rng.integers(10, size=rows)


def unet(rng: np.random.Generator) -> Task:
    import keras
    from keras import layers

    def convolve(x: Any, width: int, stride: int = 1) -> Any:
        return layers.Conv2D(width, 3, stride, "same", activation="relu")(x)

    inputs = keras.Input((32, 32, 1))
    top = convolve(inputs, 8)
    middle = convolve(top, 16, 2)
    x = convolve(convolve(middle, 32, 2), 32)
    for skipped in (middle, top):
        x = convolve(layers.Concatenate()([layers.UpSampling2D()(x), skipped]), skipped.shape[-1])
    model = keras.Model(inputs, layers.Conv2D(1, 1, activation="sigmoid")(x))
    pictures = rng.random((12 * BATCH_SIZE, 32, 32, 1), np.float32)
    return model, keras.losses.Dice(), pictures, (pictures > 0.7).astype(np.float32)


def transformer(vocabulary: int, length: int, width: int, depth: int) -> Any:
    import keras
    from keras import layers

    tokens = keras.Input((length,), dtype="int32")
    x = layers.Embedding(vocabulary, width, mask_zero=True)(tokens)
    for _ in range(depth):
        attended = layers.MultiHeadAttention(4, width // 4, dropout=0.1)(x, x)
        x = layers.LayerNormalization()(layers.Add()([x, attended]))
        widened = layers.Dense(4 * width, "gelu")(x)
        x = layers.LayerNormalization()(layers.Add()([x, layers.Dense(width)(widened)]))
    return keras.Model(tokens, layers.Dense(vocabulary)(x))


def padded_tokens(rng: np.random.Generator, rows: int, length: int, vocabulary: int) -> np.ndarray:
    tokens = rng.integers(2, vocabulary, (rows, length), np.int32)
    return tokens * (np.arange(length) < rng.integers(length // 2, length + 1, (rows, 1)))


def masked_language_model(rng: np.random.Generator) -> Task:
    import keras

    tokens = padded_tokens(rng, 12 * BATCH_SIZE, 32, 500)
    is_hidden = (rng.random(tokens.shape) < 0.15) & (tokens > 0)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
    return transformer(500, 32, 64, 2), loss, np.where(is_hidden, 1, tokens), tokens * is_hidden


def bidirectional_lstm(rng: np.random.Generator) -> Task:
    import keras
    from keras import layers

    body = [layers.Embedding(500, 64, mask_zero=True), layers.Bidirectional(layers.LSTM(64))]
    model = keras.Sequential([keras.Input((40,), dtype="int32"), *body, layers.Dense(1, "sigmoid")])
    tokens = padded_tokens(rng, 20 * BATCH_SIZE, 40, 500)
    return model, "binary_crossentropy", tokens, (tokens[:, :1] % 2).astype(np.float32)


def mobilenet_v2(rng: np.random.Generator) -> Task:
    import keras

    model = keras.applications.MobileNetV2((64, 64, 3), 0.35, weights=None, classes=10)
    rows = 4 * BATCH_SIZE
    pictures = rng.random((rows, 64, 64, 3), np.float32)
    return model, "sparse_categorical_crossentropy", pictures, rng.integers(10, size=rows)


MODELS: dict[str, Callable[[np.random.Generator], Task]] = {
    "An augmented CNN with an own loss": augmented_cnn,
    "A U-Net with Dice": unet,
    "A masked language model": masked_language_model,
    "A bidirectional LSTM": bidirectional_lstm,
    "MobileNetV2": mobilenet_v2,
}


def measure(name: str, contender: str, xla: bool = False, batch_size: int = BATCH_SIZE) -> Any:
    """Return a step's milliseconds, its process's CPU time and its loopback bytes, as medians.

    Last comes the size of the gradients. `contender` is `jax`, `mirrored` or a number of workers.
    """
    os.environ["KERAS_BACKEND"] = "jax" if contender == "jax" else "tensorflow"
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2" * (contender == "jax")
    import keras

    def note(epoch: int, logs: dict[str, Any]) -> None:
        lines = Path("/proc/self/net/dev").read_text().splitlines()
        sent = next(int(line.split()[1]) for line in lines if line.strip().startswith("lo:"))
        logs.update(clock=1000 * time.perf_counter(), cpu=1000 * time.process_time(), sent=sent)

    with _two_devices(contender):
        model, loss, x, y = MODELS[name](np.random.default_rng(0))
        model.compile("adam", loss, jit_compile=xla or contender == "jax")
    # All epochs are one pass. To end a pass costs tf.data up to a second, which is no step's time.
    steps = len(x) // batch_size
    x, y = (np.concatenate([each] * (EPOCHS + 1)) for each in (x, y))
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=note)]
    keywords: Any = {"batch_size": batch_size, "epochs": EPOCHS, "steps_per_epoch": steps}
    keywords |= {"callbacks": callbacks, "verbose": 0}
    if contender.isdigit():
        import sketchray

        with tempfile.TemporaryDirectory(prefix="sketchray-benchmark-") as folder:
            options: Any = {"workers": int(contender), "cpus_per_worker": 1, "storage": folder}
            history = sketchray.fit(model, x, y, **keywords, **options).history
    else:
        history = model.fit(x, y, **keywords).history

    costs = [
        float(np.median(np.diff(history[each][1:]))) / steps for each in ("clock", "cpu", "sent")
    ]
    return *costs, 4 * sum(int(np.prod(each.shape)) for each in model.trainable_weights)


def _two_devices(contender: str) -> Any:
    """Return the scope in which a peer's model is built."""
    if contender == "jax":
        import keras

        keras.distribution.set_distribution(keras.distribution.DataParallel())
    elif contender == "mirrored":
        import tensorflow as tf

        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope()
    return nullcontext()
