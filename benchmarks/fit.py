"""`sketchray.fit` against Keras's own `fit`, in steady state, with one CPU for each worker.

Each contender runs in a process of its own. The first epoch, which traces, isn't counted.
"""

import json
import os
import subprocess
import sys
import time
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np

from benchmarks.common import scratch

SIZE, BATCH_SIZE, BATCHES, EPOCHS, CLASSES = 32, 128, 48, 6, 340


def draw(points: list[list[int]]) -> list[list[float]]:
    """In pure Python, a pixel at a time."""
    picture = [[0.0] * SIZE for _ in range(SIZE)]
    for (x0, y0), (x1, y1) in pairwise(points):
        for step in range(100):
            x, y = x0 + (x1 - x0) * step // 100, y0 + (y1 - y0) * step // 100
            picture[y * SIZE // 256][x * SIZE // 256] = 1.0
    return picture


def speed(data: str, workers: int) -> float:
    """Samples a second. With no workers, it is Keras that trains."""
    import keras
    from keras import layers

    import sketchray

    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=BATCH_SIZE * BATCHES)
    points = rng.integers(256, size=(len(labels), 40, 2)).tolist()

    class Drawings(keras.utils.PyDataset):
        def __len__(self) -> int:
            return BATCHES // 2

        def __getitem__(self, index: int) -> Any:
            rows = slice(index * BATCH_SIZE, (index + 1) * BATCH_SIZE)
            return np.array([draw(each) for each in points[rows]], np.float32), labels[rows]

    class Clock(keras.callbacks.Callback):
        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            with (folder / "clock").open("a") as file:
                print(time.perf_counter(), file=file)

    widths = (32, 64, 128) if data == "arrays" else (8, 16)
    model = keras.Sequential(
        [keras.Input((SIZE, SIZE)), layers.Reshape((SIZE, SIZE, 1))]
        + [layers.Conv2D(width, 3, 2, "same", activation="relu") for width in widths]
        + [layers.GlobalMaxPooling2D(), layers.Dense(CLASSES, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    pictures = rng.random((len(labels), SIZE, SIZE), np.float32)
    given: Any = (pictures, labels, BATCH_SIZE) if data == "arrays" else (Drawings(),)
    with scratch() as folder:
        more: Any = {"epochs": EPOCHS, "verbose": 0, "callbacks": [Clock()]}
        if workers:
            sketchray.fit(model, *given, **more, workers=workers, cpus_per_worker=1, storage=folder)
        else:
            model.fit(*given, **more)
        seconds = np.median(np.diff(np.loadtxt(folder / "clock")))
    return len(labels) / (1 if data == "arrays" else 2) / seconds


def main(rounds: int = 3) -> None:
    for data, workers in (("arrays", 1), ("a drawing function", 2)):
        speeds: dict[int, list[float]] = {0: [], workers: []}
        for count in [*speeds] * rounds:
            cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[: max(count, 1)]))
            script = f"from benchmarks.fit import speed; print(speed({data!r}, {count}))"
            command = ["taskset", "-c", cpus, sys.executable, "-c", script]
            speeds[count].append(
                json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
            )
        keras, ours = map(median, speeds.values())
        print(f"{data}: Keras {keras:,.0f}/s, ours {ours:,.0f}/s, {ours / keras:.2f} times")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
