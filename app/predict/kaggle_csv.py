"""Kaggle's `key_id,word`: one row for each row of the input, in its order."""

import csv
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainers import scores
from trainers.data.spreadsheet import protect
from trainers.errors import InputError

from ..data.outputs import Output


def as_words(classes: list[str]) -> list[str]:
    """A space becomes an underscore, or %20 where that would spell another class."""
    spellings = Counter(name.replace(" ", "_") for name in classes)
    return [
        name.replace(" ", "_" if spellings[name.replace(" ", "_")] == 1 else "%20")
        for name in classes
    ]


@dataclass
class Submission:
    out: Output
    probabilities: Output | None = None  # a second file, with a column for each class
    balance: bool = False
    rows: int = 0
    keyless: int = 0

    def __post_init__(self) -> None:
        if str(self.out) == str(self.probabilities):
            raise InputError("--out and --probabilities need a file each.", code="bad_value")

    @property
    def files(self) -> list[Output]:
        return [file for file in (self.out, self.probabilities) if file]

    @property
    def needs_probabilities(self) -> bool:
        return self.balance or self.probabilities is not None

    @contextmanager
    def writing(self, classes: list[str]) -> Iterator[Callable[[list[str], np.ndarray], None]]:
        """Gives a function that takes keys, with log-probabilities or else the best three."""
        held: list[tuple[list[str], np.ndarray]] = []  # Balancing needs every row first.
        with ExitStack() as stack:
            files = (stack.enter_context(file.writing()) for file in self.files)
            writers = [csv.writer(file, lineterminator="\n") for file in files]
            for writer, columns in zip(writers, (["word"], classes), strict=False):
                writer.writerow(["key_id", *map(protect, columns)])

            def add(keys: list[str], values: np.ndarray) -> None:
                if self.balance:
                    held.append((keys, values))
                else:
                    self._write(writers, classes, keys, values)

            yield add
            if held:
                balanced = scores.balance(np.concatenate([values for _, values in held]))
                self._write(writers, classes, [k for keys, _ in held for k in keys], balanced)

    def _write(
        self, writers: list[Any], classes: list[str], keys: list[str], values: np.ndarray
    ) -> None:
        words = as_words(classes)
        guesses = scores.top_three(values) if self.needs_probabilities else values
        for key, best, row in zip(keys, guesses.tolist(), values, strict=True):
            name = protect(key or str(self.rows))
            writers[0].writerow([name, protect(" ".join(words[number] for number in best))])
            if self.probabilities:
                writers[1].writerow([name, *(f"{p:.4g}" for p in np.exp(row).tolist())])
            self.rows, self.keyless = self.rows + 1, self.keyless + (not key)
