"""Decide which drawings are held out for validation.

Each drawing has a 64-bit split key: a hash of its writer, or else of its strokes. Drawings with
equal keys land on the same side, whatever the order of the rows.
"""

import numpy as np

from trainers.data.dataset import MAX_CLASSES
from trainers.data.options import ReadOptions

FEWEST_FOR_A_SCORE = 10  # held-out drawings
_LARGEST_KEY = np.uint64(2**64 - 1)


class HashSplit:
    """Holds out one fold, or else the keys below a threshold that is known once all are seen."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._lowest_keys = np.empty(0, np.uint64)  # as many as the cap allows, and one more
        self._highest_key = 0

    def observe(self, keys: np.ndarray) -> None:
        cap = self._options.validation_cap
        bound = self._lowest_keys[cap] if len(self._lowest_keys) > cap else _LARGEST_KEY
        lowest = np.concatenate([self._lowest_keys, keys[keys <= bound]])
        self._lowest_keys = lowest if len(lowest) <= cap else np.partition(lowest, cap)[: cap + 1]
        self._highest_key = max(self._highest_key, int(keys.max()))

    def holds_out(self, keys: np.ndarray) -> np.ndarray:
        """Return for each key whether it is for validation. All keys must have been observed."""
        if self._options.fold:
            fold, folds = map(int, self._options.fold.split("/"))
            return keys % np.uint64(folds) == fold - 1
        return keys < np.uint64(self._threshold())

    def _threshold(self) -> int:
        if not self._options.validation_share:
            return 0
        threshold = int(self._options.validation_share * 2**64)
        if len(self._lowest_keys) > self._options.validation_cap:
            threshold = min(threshold, int(self._lowest_keys.max()))
        # However few the drawings or writers, each part gets some. Training comes first.
        return min(max(threshold, int(self._lowest_keys.min()) + 1), self._highest_key)


def classes_to_hold_out_from(
    training: np.ndarray, held_out: np.ndarray, options: ReadOptions
) -> np.ndarray:
    """Return for each class whether its held-out drawings stay so. The others are trained on.

    `training` and `held_out` count each class's drawings, as `HashSplit` has divided them.
    """
    if options.fold or not options.train_on_scarce:
        return np.ones(len(training), bool)
    can_spare = training > 0
    changed = options.model_dump(exclude_defaults=True)
    is_asked_for = "validation_share" in changed or "validation_cap" in changed
    gives_a_score = is_asked_for or held_out[can_spare].sum() >= FEWEST_FOR_A_SCORE
    return can_spare & bool(gives_a_score)


class WritersOfClasses:
    """Finds out whether any class has two writers.

    If none has, then a held-out writer would take whole classes out of training.
    """

    def __init__(self) -> None:
        self.any_class_has_two = False
        self._one_writer = np.zeros(MAX_CLASSES, np.uint64)

    def observe(self, writers: np.ndarray, labels: np.ndarray) -> None:
        is_new = self._one_writer[labels] == 0
        self._one_writer[labels[is_new]] = writers[is_new]
        self.any_class_has_two |= bool((self._one_writer[labels] != writers).any())
