"""Read a few drawings of a dataset where it lies, without fetching or checking all of it."""

from collections.abc import Sequence

import numpy as np

from trainers.data.dataset import ENTRY
from trainers.data.manifest import Split, damaged
from trainers.storage import Location
from trainers.strokes.packed import Drawing, measure, unpack

MOST_ENTRIES = 2_000_000
READ_BYTES = (2 << 10, 256 << 10)  # Nearly all drawings fit the first, and all fit the second.


def read_index(dataset: Location, split: Split) -> np.ndarray:
    """Return a split's index entries, or the first MOST_ENTRIES of them."""
    with (dataset / f"{split}.index").open() as file:
        data = file.read(MOST_ENTRIES * ENTRY.itemsize)
    return np.frombuffer(data, ENTRY, len(data) // ENTRY.itemsize)


def read_drawings(dataset: Location, shards: Sequence[str], entries: np.ndarray) -> list[Drawing]:
    drawings = []
    for offset, shard, _ in entries.tolist():
        if shard >= len(shards):
            raise damaged(dataset, "its index names a shard that it doesn't have")
        with (dataset / shards[shard]).open() as file:
            for size in READ_BYTES:
                file.seek(offset)
                data = file.read(size)
                end, is_well_formed = measure(np.frombuffer(data, np.uint8), 0)
                if end >= 0:
                    break
        if end < 0 or not is_well_formed:
            raise damaged(dataset, "its index leads to something that is no drawing")
        drawings.append(unpack(data[:end]))
    return drawings
