"""Count the drawings that a model was trained on, among those that it is scored on."""

from collections.abc import Iterable, Iterator

import numpy as np

from trainers.data.dataset import Dataset
from trainers.data.manifest import Split
from trainers.strokes.keyed import hash_each

_ROWS_PER_BLOCK = 1 << 16


def count_trained_on(scored: Dataset, splits: Iterable[Split], trained: Iterable[Dataset]) -> int:
    """Return how many drawings in `splits` have the strokes of a training drawing in `trained`.

    Keys, labels and file names don't matter. Only the hashes of `scored` are held in memory.
    """
    blocks = [block for split in splits for block in _hashes(scored, split)]
    hashes, counts = np.unique(np.concatenate(blocks), return_counts=True)
    is_trained_on = np.zeros(len(hashes), bool)
    for dataset in trained:
        for block in _hashes(dataset, "train"):
            block.sort()  # Searching in order is kinder to the CPU's cache.
            places = np.searchsorted(hashes, block).clip(max=len(hashes) - 1)
            is_trained_on[places[hashes[places] == block]] = True
    return int(counts[is_trained_on].sum())


def _hashes(dataset: Dataset, split: Split) -> Iterator[np.ndarray]:
    size = dataset.size(split)
    for start in range(0, size, _ROWS_PER_BLOCK):
        drawings, _ = dataset.take(split, np.arange(start, min(start + _ROWS_PER_BLOCK, size)))
        yield hash_each(drawings.data, drawings.offsets)
