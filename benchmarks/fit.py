"""`sketchray.fit` against Keras's own `fit`, in steady state, with one CPU for each worker.

Each contender runs in a process of its own. The first epoch, which traces, isn't counted. All
epochs are one pass over the data, since to end a pass costs Keras up to seconds of waiting.
"""

import sys
import time
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np

from benchmarks.common import in_a_process, scratch

SIZE = 32
CLASSES = 340
BATCH_SIZE = 256
BATCHES = 12  # in an epoch
EPOCHS = 5
# For each kind of data, the numbers of workers to time. 0 is Keras's own `fit`.
CONTENDERS = {"arrays": (0, 1), "tf.data": (0, 1, 2), "a drawing function": (0, 2)}


def draw(points: list[list[int]]) -> list[list[float]]:
    """In pure Python, a pixel at a time."""
    picture = [[0.0] * SIZE for _ in range(SIZE)]
    for (x0, y0), (x1, y1) in pairwise(points):
        for step in range(100):
            x, y = x0 + (x1 - x0) * step // 100, y0 + (y1 - y0) * step // 100
            picture[y * SIZE // 256][x * SIZE // 256] = 1.0
    return picture


def speed(data: str, workers: int) -> float:
    """Return samples a second. With no workers, it is Keras that trains."""
    import keras
    import tensorflow as tf
    from keras import layers

    import sketchray

    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=BATCH_SIZE * BATCHES * (EPOCHS + 1))
    points = rng.integers(256, size=(len(labels), 40, 2)).tolist()

    class Drawings(keras.utils.PyDataset):
        def __len__(self) -> int:
            return len(labels) // BATCH_SIZE

        def __getitem__(self, index: int) -> Any:
            rows = slice(index * BATCH_SIZE, (index + 1) * BATCH_SIZE)
            return np.array([draw(each) for each in points[rows]], np.float32), labels[rows]

    class Clock(keras.callbacks.Callback):
        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            with (folder / "clock").open("a") as file:
                print(time.perf_counter(), file=file)

    widths = (8, 16) if data == "a drawing function" else (32, 64, 128)
    model = keras.Sequential(
        [keras.Input((SIZE, SIZE)), layers.Reshape((SIZE, SIZE, 1))]
        + [layers.Conv2D(width, 3, 2, "same", activation="relu") for width in widths]
        + [layers.GlobalMaxPooling2D(), layers.Dense(CLASSES, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    pictures = rng.random((len(labels), SIZE, SIZE), np.float32)
    dataset = tf.data.Dataset.from_tensor_slices((pictures, labels)).shuffle(1024)
    given: Any = {
        "arrays": (pictures, labels, BATCH_SIZE),
        "tf.data": (dataset.batch(BATCH_SIZE).prefetch(2),),
        "a drawing function": (Drawings(),),
    }[data]
    with scratch() as folder:
        more: Any = {
            "epochs": EPOCHS,
            "steps_per_epoch": BATCHES,
            "verbose": 0,
            "callbacks": [Clock()],
        }
        if workers:
            sketchray.fit(model, *given, **more, workers=workers, cpus_per_worker=1, storage=folder)
        else:
            model.fit(*given, **more)
        seconds = np.median(np.diff(np.loadtxt(folder / "clock")))
    return BATCH_SIZE * BATCHES / float(seconds)


def second_call() -> tuple[float, float]:
    """Return the seconds for importing TensorFlow, and for a second `fit` of three steps."""
    started = time.perf_counter()
    import tensorflow  # noqa: F401

    importing = time.perf_counter() - started
    import keras

    import sketchray

    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    with scratch() as folder:
        for _ in range(2):
            started = time.perf_counter()
            sketchray.fit(model, np.ones((96, 8)), np.ones(96), workers=2, storage=folder)
    return importing, time.perf_counter() - started


def main(rounds: int = 3) -> None:
    for data, counts in CONTENDERS.items():
        speeds: dict[int, list[float]] = {count: [] for count in counts}
        for count in counts * rounds:
            speeds[count].append(in_a_process(speed, data, count, cores=max(count, 1)))
        for count, found in speeds.items():
            name = f"{count} worker(s)" if count else "Keras"
            ratio = median(found) / median(speeds[0])
            print(f"{data}, {name}: {median(found):,.0f}/s, {ratio:.2f} times Keras", flush=True)

    timings = [in_a_process(second_call) for _ in range(rounds)]
    importing, again = map(median, zip(*timings, strict=True))
    print(f"A second fit: {again:.1f} s, {again / importing:.2f} times TensorFlow's import")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
