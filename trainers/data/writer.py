"""Write a dataset's shards as drawings arrive, and its indexes once all have."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trainers.data.arrays import copy_bytes, from_arrow
from trainers.data.dataset import ENTRY, MAX_CLASSES, SHARD_HEADER, WEIGHTS, checksum
from trainers.data.holdout import HashSplit, WritersOfClasses, classes_to_hold_out_from
from trainers.data.manifest import SPLITS, Layout, SplitBy
from trainers.data.options import ReadOptions
from trainers.strokes.jit import kernel

SHARD_BYTES = 256 << 20
_ENTRIES_PER_BLOCK = 1 << 17


class DatasetWriter:
    """The split depends on all rows, so their index entries wait in a file until `finish`."""

    def __init__(
        self,
        folder: Path,
        options: ReadOptions,
        has_validation_files: bool = False,
        has_writers: bool = False,
    ) -> None:
        self._folder = folder
        self._options = options
        self._has_validation_files = has_validation_files or bool(options.validation)
        # By the chunks' column of split keys. Which one decides is known only at the end.
        self._splits = {"hash": HashSplit(options)}
        if has_writers:
            self._splits["writer_hash"] = HashSplit(options)
        self._writers = WritersOfClasses()
        self._pending_file = folder / "pending"
        self._pending_type = np.dtype(
            [("entry", ENTRY), ("weight", "<f4"), ("scale", "<f4"), ("is_validation", "?")]
            + [(column, "<u8") for column in self._splits]
        )
        self._has_scales = False  # Simplified drawings are stored at their own size.
        self._shard_checksums: dict[str, Any] = {}
        self._shard_bytes = SHARD_BYTES  # in the current shard; as if full, to begin the first

    @property
    def split_by(self) -> SplitBy:
        if self._has_validation_files:
            return "files"
        is_asked_for = "writer" in self._options.columns and "writer_hash" in self._splits
        return "writer" if is_asked_for or self._writers.any_class_has_two else "strokes"

    def add(self, table: pa.Table, labels: np.ndarray, is_validation: bool) -> None:
        """Append the rows of a Chunk's table."""
        if not len(table):
            return
        records, starts = _join(*from_arrow(table["strokes"]), *from_arrow(table["key"]))
        pending = np.empty(len(table), self._pending_type)
        pending["entry"]["label"] = labels
        pending["weight"] = table["weight"].to_numpy() if self._options.has_weights else 1
        pending["scale"] = table["scale"].to_numpy()
        self._has_scales |= bool((pending["scale"] != 1).any())
        pending["is_validation"] = is_validation
        self._write_records(records, starts, pending["entry"])
        for column, split in self._splits.items():
            keys = table[column].to_numpy()
            pending[column] = keys
            split.observe(keys)
        if "writer_hash" in self._splits:
            has_writer = pending["writer_hash"] != pending["hash"]
            self._writers.observe(pending["writer_hash"][has_writer], labels[has_writer])
        with self._pending_file.open("ab") as file:
            file.write(pending.tobytes())

    def finish(self, renumbered: np.ndarray) -> Layout:
        """Write the indexes, with label n as `renumbered[n]`. Returns our part of the manifest."""
        self._write_indexes(renumbered)
        self._pending_file.unlink()
        names = [f"{split}.index" for split in SPLITS]
        if self._options.has_weights:
            names.append(WEIGHTS)
        if self._has_scales:
            names += [f"{split}.scales" for split in SPLITS]

        files = {name: checksum(self._folder / name) for name in names}
        for name, digest in self._shard_checksums.items():
            size = (self._folder / name).stat().st_size
            files[name] = {"bytes": size, "sha256": digest.hexdigest()}
        for name in files:
            with (self._folder / name).open("rb") as file:
                os.fsync(file.fileno())
        splits = {split: files[f"{split}.index"]["bytes"] // ENTRY.itemsize for split in SPLITS}
        return {"splits": splits, "shards": list(self._shard_checksums), "files": files}

    def _write_indexes(self, renumbered: np.ndarray) -> None:
        may_hold_out = self._classes_to_hold_out_from()
        for pending in self._pending_blocks():
            entries = pending["entry"].copy()
            is_held_out = self._is_held_out(pending) & may_hold_out[entries["label"]]
            entries["label"] = renumbered[entries["label"]]
            for split, rows in zip(SPLITS, (~is_held_out, is_held_out), strict=True):
                self._append_to(f"{split}.index", entries.view("<u8")[rows].data)
                if self._has_scales:
                    self._append_to(f"{split}.scales", pending["scale"][rows].data)
            if self._options.has_weights:
                self._append_to(WEIGHTS, pending["weight"][~is_held_out].data)

    def _classes_to_hold_out_from(self) -> np.ndarray:
        if self.split_by == "files":
            return np.ones(MAX_CLASSES, bool)
        training, held_out = np.zeros((2, MAX_CLASSES), np.int64)
        for pending in self._pending_blocks():
            labels = pending["entry"]["label"]
            is_held_out = self._is_held_out(pending)
            training += np.bincount(labels[~is_held_out], minlength=MAX_CLASSES)
            held_out += np.bincount(labels[is_held_out], minlength=MAX_CLASSES)
        return classes_to_hold_out_from(training, held_out, self._options)

    def _pending_blocks(self) -> Iterator[np.ndarray]:
        with self._pending_file.open("rb") as file:
            while block := file.read(self._pending_type.itemsize * _ENTRIES_PER_BLOCK):
                yield np.frombuffer(block, self._pending_type)

    def _is_held_out(self, pending: np.ndarray) -> np.ndarray:
        if self.split_by == "files":
            return pending["is_validation"]
        column = "writer_hash" if self.split_by == "writer" else "hash"
        return self._splits[column].holds_out(pending[column])

    def _write_records(self, records: np.ndarray, starts: np.ndarray, entries: np.ndarray) -> None:
        """Append records to the shards, and note in `entries` where each one lies.

        A shard takes records until it reaches SHARD_BYTES, however they come in chunks.
        """
        row = 0
        while row < len(entries):
            if self._shard_bytes >= SHARD_BYTES:
                self._shard_checksums[f"{len(self._shard_checksums):05}.shard"] = hashlib.sha256()
                self._shard_bytes = 0
                self._append(memoryview(SHARD_HEADER))
            offsets = starts[row:-1] - starts[row] + self._shard_bytes
            end = row + int(np.searchsorted(offsets, SHARD_BYTES))
            entries["offset"][row:end] = offsets[: end - row]
            entries["shard"][row:end] = len(self._shard_checksums) - 1
            self._append(records[starts[row] : starts[end]].data)
            row = end

    def _append(self, data: memoryview) -> None:
        name = next(reversed(self._shard_checksums))
        self._append_to(name, data)
        self._shard_checksums[name].update(data)
        self._shard_bytes += len(data)

    def _append_to(self, name: str, data: memoryview) -> None:
        with (self._folder / name).open("ab") as file:
            file.write(data)


@kernel
def _join(
    strokes: np.ndarray, stroke_offsets: np.ndarray, keys: np.ndarray, key_offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the records' bytes, and where each starts.

    A record is the drawing, the key's length in one byte, and the key.
    """
    rows = len(stroke_offsets) - 1
    records = np.empty(len(strokes) + len(keys) + rows, np.uint8)
    starts = np.zeros(rows + 1, np.int64)
    for row in range(rows):
        at = copy_bytes(strokes, stroke_offsets[row], stroke_offsets[row + 1], records, starts[row])
        records[at] = key_offsets[row + 1] - key_offsets[row]
        starts[row + 1] = copy_bytes(keys, key_offsets[row], key_offsets[row + 1], records, at + 1)
    return records, starts
