"""What `augment.partial` gains on half-done drawings, and loses on whole ones, with 20 classes."""

import csv
import gzip
import json

import numpy as np

from benchmarks.common import real_data, result_of, scratch, test_answers
from trainers.inference.predictor import Predictor


def first_half(strokes: list[list[list[int]]]) -> list[list[list[int]]]:
    """By points, where training cuts by ink, so that the two share no code."""
    left, kept = max(2, sum(len(xs) for xs, _ in strokes) // 2), []
    for xs, ys in strokes:
        kept += [[xs[:left], ys[:left]]] if left > 0 else []
        left -= len(xs)
    return kept


def main() -> None:
    files = sorted((real_data() / "train_simplified").iterdir())[::17]
    answers = test_answers()
    with gzip.open(real_data() / "test_simplified.csv.gz", "rt") as file:
        test = [
            (answers[row["key_id"]], json.loads(row["drawing"])) for row in csv.DictReader(file)
        ]
    with scratch() as folder:
        for share in (0, 0.4):
            flags = ("--steps=800", "--batch-size=256", f"--set=augment.partial={share}")
            result_of("train", *files, f"--name=p{share}", *flags, "--storage", folder)
            predictor = Predictor(folder / f"runs/p{share}")
            words, whole = zip(*(row for row in test if row[0] in predictor.classes), strict=True)
            for name, drawings in {"whole": whole, "half": [*map(first_half, whole)]}.items():
                guesses = np.array(predictor.classes)[predictor.probabilities(drawings).argmax(1)]
                top1 = (guesses == words).mean()
                print(
                    f"partial={share}, {len(words):,} {name} drawings: top-1 {top1:.3f}", flush=True
                )


if __name__ == "__main__":
    main()
