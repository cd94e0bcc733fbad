"""Recognising from one example a class, and rejecting junk, with default settings.

Each draw trains on new examples, and is scored on other writers. None of the shapes or classes was
used to choose the recipe. The argument is the number of draws, 3 by default.
"""

import csv
import gzip
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import gestures, matchers
from benchmarks.common import real_data, result_of, scratch
from benchmarks.gestures import Rng, Strokes
from trainers.inference.predictor import Predictor, pack_raw

CLASSES = 16
TESTS_A_CLASS = 50
SCRIBBLES = 300  # of each kind


class Draw(NamedTuple):
    examples: dict[str, list[Strokes]]
    tests: dict[str, list[Strokes]]
    unseen: list[Strokes]  # of other classes


def generated_gestures(rng: Rng, examples: int) -> Draw:
    def write(count: int) -> dict[str, list[Strokes]]:
        shapes = gestures.UNISTROKES.items()
        return {name: [gestures.written(s, rng) for _ in range(count)] for name, s in shapes}

    others = [shape for name, shape in gestures.TUNING.items() if name not in ("vee", "o")]
    unseen = [gestures.written(shape, rng) for shape in others for _ in range(20)]
    return Draw(write(examples), write(TESTS_A_CLASS), unseen)


def quick_draw(rng: Rng, examples: int) -> Draw:
    """The recipe was chosen on the even classes, so this takes odd ones."""
    drawings = {}
    files = sorted((real_data() / "train_simplified").glob("*.csv.gz"), key=_class_of)[1::2]
    for index in rng.choice(len(files), 2 * CLASSES, replace=False):
        with gzip.open(files[index], "rt") as file:
            rows = list(csv.DictReader(file))
        chosen = rng.choice(len(rows), examples + TESTS_A_CLASS, replace=False)
        drawings[rows[0]["word"]] = [json.loads(rows[row]["drawing"]) for row in chosen]
    names = list(drawings)
    return Draw(
        examples={name: drawings[name][:examples] for name in names[:CLASSES]},
        tests={name: drawings[name][examples:] for name in names[:CLASSES]},
        unseen=[drawing for name in names[CLASSES:] for drawing in drawings[name][:20]],
    )


def _class_of(file: Path) -> str:
    with gzip.open(file, "rt") as rows:
        return next(csv.DictReader(rows))["word"]


def flat(by_class: dict[str, list[Strokes]]) -> tuple[list[Strokes], np.ndarray]:
    """Return the drawings and their classes."""
    drawings = [drawing for each in by_class.values() for drawing in each]
    return drawings, np.repeat(list(by_class), list(map(len, by_class.values())))


def junk_passing(predictor: Predictor, rng: Rng) -> dict[str, float]:
    """Return the share of each kind of junk that isn't rejected."""
    return {
        f"passing: {kind}": 1 - predictor.rejects([make(rng) for _ in range(SCRIBBLES)]).mean()
        for kind, make in gestures.JUNK.items()
    }


def measure(draw: Draw, rng: Rng) -> dict[str, float]:
    examples, example_classes = flat(draw.examples)
    tests, classes = flat(draw.tests)
    with scratch() as folder:
        rows = zip(example_classes, examples, strict=True)
        lines = (json.dumps({"word": word, "drawing": drawing}) for word, drawing in rows)
        (folder / "examples.ndjson").write_text("\n".join(lines))
        started = time.perf_counter()
        run = result_of("train", folder / "examples.ndjson", "--storage", folder)
        seconds = time.perf_counter() - started
        predictor = Predictor(run["folder"])

    probabilities = predictor.probabilities(tests)
    clouds = [matchers.resampled(pack_raw(each)) for each in (examples, tests)]
    guesses = {
        "ours": np.array(predictor.classes)[probabilities.argmax(axis=1)],
        "nearest neighbour": example_classes[matchers.nearest_neighbour(*clouds)],
        "point cloud": example_classes[matchers.point_cloud(*clouds)],
    }
    return {
        **{f"top-1: {name}": (guessed == classes).mean() for name, guessed in guesses.items()},
        "mean confidence": probabilities.max(axis=1).mean(),
        "kept": 1 - predictor.rejects(tests).mean(),
        **junk_passing(predictor, rng),
        "passing: unseen classes": 1 - predictor.rejects(draw.unseen).mean(),
        "seconds": seconds,
    }


def report(title: str, make: Callable[[Rng, int], Draw], examples: int, draws: int) -> None:
    rngs = [np.random.default_rng(1000 + seed) for seed in range(draws)]
    results = [measure(make(rng, examples), rng) for rng in rngs]
    print(f"{title}, {examples} a class: the mean, and each draw")
    for name in results[0]:
        values = [result[name] for result in results]
        print(f"  {name}: {np.mean(values):.3f} {np.round(values, 3)}", flush=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 3
    report("Generated gestures", generated_gestures, 1, count)
    report("Quick, Draw!", quick_draw, 1, count)
    report("Quick, Draw!", quick_draw, 50, 1)
