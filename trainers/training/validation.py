"""Validation across all workers, in which each drawing counts exactly once."""

import math
from collections.abc import Callable

import numpy as np

from trainers import scores
from trainers.data import Dataset
from trainers.prefetch import prefetched
from trainers.runs.run import Run
from trainers.strokes.encode import Inputs, encode
from trainers.strokes.settings import Encoding
from trainers.training.replicas import Replicas
from trainers.training.step import Step

# A subset is an eighth of the drawings that are trained on between two validations. That keeps
# validation to about a tenth of the time, even where its float32 is as slow as a whole step.
SUBSET_SHARE, SMALLEST_SUBSET = 1 / 8, 2000


class Validation:
    def __init__(
        self,
        replicas: Replicas,
        step: Step,
        dataset: Dataset,
        encoding: Encoding,
        batch_size: int,
        threads: int,
    ) -> None:
        """`batch_size` is each replica's."""
        self._replicas, self._step, self._dataset, self._encoding = (
            replicas,
            step,
            dataset,
            encoding,
        )
        self._batch_size, self._threads = batch_size, threads
        self.all_rows = np.arange(dataset.size("validation"))
        self._subset = self.all_rows if len(self.all_rows) <= SMALLEST_SUBSET else None

    def subset(self, run: Run, drawings_between: float) -> np.ndarray:
        """Evenly spaced rows, and so from every class. All ranks must meet here."""
        if self._subset is None:
            proposed = max(SMALLEST_SUBSET, int(SUBSET_SHARE * drawings_between))
            size = (
                run.validation_subset(min(proposed, len(self.all_rows)))
                if self._replicas.is_chief
                else 0
            )
            size = int(self._replicas.table([size])[0, 0])
            self._subset = np.arange(size) * len(self.all_rows) // size
        return self._subset

    def judge(self, rows: np.ndarray, beat: Callable[[], None]) -> np.ndarray:
        """The `scores.judge` row of each, on every rank. All ranks must meet here.

        Each worker fills in its own part of a table of zeros, and the all-reduce joins the tables.
        """
        replicas, size = self._replicas, self._batch_size

        def draw(turn: int) -> list[tuple[np.ndarray, Inputs, np.ndarray]]:
            drawn = []
            for replica in replicas.local:
                places = turn * size * replicas.count + replica + replicas.count * np.arange(size)
                # Padded to one shape, for which the model is traced once.
                drawings, labels = self._dataset.take("validation", rows[places % len(rows)])
                drawn.append((places, encode(drawings, self._encoding, np.uint8), labels))
            return drawn

        self._step.prepare_to_validate()
        judged = np.zeros((len(rows), 4), np.float32)
        turns = range(math.ceil(len(rows) / (size * replicas.count)))
        for drawn in prefetched(draw, turns, self._threads):
            outputs = self._step.logits([images for _, images, _ in drawn])
            for (places, _, labels), logits in zip(drawn, outputs, strict=True):
                real = places < len(rows)
                judged[places[real]] = scores.judge(logits[real], labels[real])
            beat()
        return replicas.sum(judged)
