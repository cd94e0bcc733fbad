"""Write a dataset's shards as drawings arrive, and its indexes once all have."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trainers.data.arrays import copy_bytes, from_arrow
from trainers.data.dataset import ENTRY, SHARD_HEADER, WEIGHTS, checksum
from trainers.data.manifest import SPLITS, Layout
from trainers.data.options import ReadOptions
from trainers.strokes.jit import kernel

SHARD_BYTES = 256 << 20
_PENDING = np.dtype([("entry", ENTRY), ("side", "<u8"), ("weight", "<f4")])
_LAST_SIDE = np.uint64(2**64 - 1)


class DatasetWriter:
    """Rows whose `side` is below a threshold go to validation, so equal sides stay together.

    The threshold depends on how many rows there are, so entries wait in a file until the end.
    """

    def __init__(self, folder: Path, options: ReadOptions, is_split: bool = False) -> None:
        """With `is_split`, the files say which drawings are for validation."""
        self._is_split = is_split or bool(options.validation)
        self._folder = folder
        self._options = options
        self._pending = folder / "pending"
        self._shards: dict[str, Any] = {}  # name: running checksum
        self._shard_bytes = SHARD_BYTES
        self._lowest_sides = np.empty(0, np.uint64)
        self._highest_side = 0

    def add(self, table: pa.Table, labels: np.ndarray, is_validation: bool) -> None:
        """`table` has a Chunk's columns `strokes`, `key` and `side`."""
        if not len(table):
            return
        records, starts = _join(*from_arrow(table["strokes"]), *from_arrow(table["key"]))
        pending = np.empty(len(table), _PENDING)
        pending["entry"]["label"] = labels
        pending["weight"] = table["weight"].to_numpy() if self._options.has_weights else 1
        self._write_records(records, starts, pending["entry"])
        if self._is_split:
            pending["side"] = 0 if is_validation else _LAST_SIDE
        elif self._options.fold:
            fold, folds = map(int, self._options.fold.split("/"))
            pending["side"] = table["side"].to_numpy() % np.uint64(folds) != fold - 1
        else:
            pending["side"] = table["side"].to_numpy()
            self._note_sides(pending["side"])
        with self._pending.open("ab") as file:
            file.write(pending.tobytes())

    def finish(self, renumbered: np.ndarray) -> Layout:
        """Write the indexes, with label n as `renumbered[n]`. Returns our part of the manifest."""
        threshold = np.uint64(self._threshold())
        paths = [self._folder / f"{split}.index" for split in SPLITS]
        weights = self._folder / WEIGHTS
        with (
            weights.open("wb") as of_train,
            self._pending.open("rb") as file,
            paths[0].open("wb") as train,
            paths[1].open("wb") as validation,
        ):
            while block := file.read(_PENDING.itemsize << 17):
                pending = np.frombuffer(block, _PENDING)
                entries, held_out = pending["entry"].copy(), pending["side"] < threshold
                entries["label"] = renumbered[entries["label"]]
                train.write(entries.view("<u8")[~held_out].tobytes())
                validation.write(entries.view("<u8")[held_out].tobytes())
                if self._options.has_weights:
                    of_train.write(pending["weight"][~held_out].tobytes())
        self._pending.unlink()
        if self._options.has_weights:
            paths.append(weights)
        else:
            weights.unlink()

        files = {path.name: checksum(path) for path in paths}
        for name, digest in self._shards.items():
            size = (self._folder / name).stat().st_size
            files[name] = {"bytes": size, "sha256": digest.hexdigest()}
        for name in files:
            with (self._folder / name).open("rb") as file:
                os.fsync(file.fileno())
        splits = {split: files[f"{split}.index"]["bytes"] // ENTRY.itemsize for split in SPLITS}
        return {"splits": splits, "shards": list(self._shards), "files": files}

    def _write_records(self, records: np.ndarray, starts: np.ndarray, entries: np.ndarray) -> None:
        """A shard takes records until it reaches SHARD_BYTES, however they come in chunks."""
        row = 0
        while row < len(entries):
            if self._shard_bytes >= SHARD_BYTES:
                self._shards[f"{len(self._shards):05}.shard"] = hashlib.sha256()
                self._shard_bytes = 0
                self._append(memoryview(SHARD_HEADER))
            offsets = starts[row:-1] - starts[row] + self._shard_bytes
            end = row + int(np.searchsorted(offsets, SHARD_BYTES))
            entries["offset"][row:end] = offsets[: end - row]
            entries["shard"][row:end] = len(self._shards) - 1
            self._append(records[starts[row] : starts[end]].data)
            row = end

    def _append(self, data: memoryview) -> None:
        name = next(reversed(self._shards))
        with (self._folder / name).open("ab") as file:
            file.write(data)
        self._shards[name].update(data)
        self._shard_bytes += len(data)

    def _note_sides(self, sides: np.ndarray) -> None:
        cap = self._options.validation_cap
        bound = self._lowest_sides[cap] if len(self._lowest_sides) > cap else _LAST_SIDE
        lowest = np.concatenate([self._lowest_sides, sides[sides <= bound]])
        self._lowest_sides = lowest if len(lowest) <= cap else np.partition(lowest, cap)[: cap + 1]
        self._highest_side = max(self._highest_side, int(sides.max()))

    def _threshold(self) -> int:
        if self._is_split or self._options.fold:
            return 1
        threshold = int(self._options.validation_share * 2**64)
        if len(self._lowest_sides) > self._options.validation_cap:
            threshold = min(threshold, int(self._lowest_sides.max()))
        # However few the drawings or writers, each part gets some. Training comes first.
        return min(max(threshold, int(self._lowest_sides.min()) + 1), self._highest_side)


@kernel
def _join(
    strokes: np.ndarray, stroke_offsets: np.ndarray, keys: np.ndarray, key_offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A record is the drawing, the key's length in one byte, and the key."""
    rows = len(stroke_offsets) - 1
    records = np.empty(len(strokes) + len(keys) + rows, np.uint8)
    starts = np.zeros(rows + 1, np.int64)
    for row in range(rows):
        at = copy_bytes(strokes, stroke_offsets[row], stroke_offsets[row + 1], records, starts[row])
        records[at] = key_offsets[row + 1] - key_offsets[row]
        starts[row + 1] = copy_bytes(keys, key_offsets[row], key_offsets[row + 1], records, at + 1)
    return records, starts
