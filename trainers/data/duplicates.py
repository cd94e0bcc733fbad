"""Find repeated rows among tens of millions, with a hash table in two NumPy arrays."""

from typing import Any, NamedTuple

import numpy as np

from trainers.data.dataset import MAX_CLASSES
from trainers.strokes.jit import inline, kernel

NO_CAP = -1
# The table takes 13 to 19 bytes a drawing, and 31 for a moment if it has to grow.
MAX_LOAD = 0.8
GROWTH = 1.5
MAX_PLANNED = 64_000_000


class Admission(NamedTuple):
    is_kept: np.ndarray
    first_labels: np.ndarray  # for a duplicate, the label of the row that was kept; else -1


class SeenRows:
    """The identities of the rows that were kept, with their labels. Identity 0 is always new."""

    def __init__(self, expected_rows: int) -> None:
        size = int(min(expected_rows, MAX_PLANNED) / MAX_LOAD) + 1
        self._identities = np.zeros(size, np.uint64)
        self._labels = np.zeros(size, np.uint16)
        self._count = 0
        self._capped_counts = np.zeros(MAX_CLASSES, np.int64)

    def admit(self, identities: np.ndarray, labels: np.ndarray, cap: int) -> Admission:
        """Keep the rows that are new, until their class has `cap` of them."""
        needed = (self._count + len(labels) + 1) / MAX_LOAD
        if needed > len(self._identities):
            size = int(max(needed, len(self._identities) * GROWTH))
            self._identities, self._labels = _rehash(self._identities, self._labels, size)
        is_kept, first_labels = _admit(
            self._identities, self._labels, identities, labels, self._capped_counts, cap
        )
        self._count += int(is_kept.sum())
        return Admission(is_kept, first_labels)


@inline
def _slot(table: np.ndarray, identity: np.uint64) -> Any:
    """Return where `identity` is in the open-addressed table, or the empty slot for it."""
    at: Any = np.int64((identity >> np.uint64(32)) * np.uint64(len(table)) >> np.uint64(32))
    while table[at] != 0 and table[at] != identity:
        at = at + 1 if at + 1 < len(table) else 0
    return at


@kernel
def _rehash(table: np.ndarray, labels: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    larger = np.zeros(size, np.uint64)
    larger_labels = np.zeros(size, np.uint16)
    for old in range(len(table)):
        if table[old]:
            new = _slot(larger, table[old])
            larger[new] = table[old]
            larger_labels[new] = labels[old]
    return larger, larger_labels


@kernel
def _admit(
    table: np.ndarray,
    table_labels: np.ndarray,
    identities: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    cap: int,
) -> tuple[np.ndarray, np.ndarray]:
    is_kept = np.zeros(len(labels), np.bool_)
    first_labels = np.full(len(labels), -1, np.int32)
    for row in range(len(labels)):
        at = _slot(table, identities[row])
        if table[at]:
            first_labels[row] = table_labels[at]
        elif cap == NO_CAP or counts[labels[row]] < cap:
            table[at] = identities[row]
            table_labels[at] = labels[row]
            counts[labels[row]] += cap != NO_CAP
            is_kept[row] = True
    return is_kept, first_labels
