"""Parquet, with strokes as JSON text or as nested lists."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainers.data.columns import checked_roles
from trainers.data.formats.base import Fields, Range
from trainers.data.options import ReadOptions
from trainers.data.sources import SourceFile
from trainers.data.streams import (
    BLOCK_BYTES,
    MAX_ROW_BYTES,
    PIECE_BYTES,
    row_too_long,
)
from trainers.errors import InputError


@dataclass(frozen=True)
class Parquet:
    file: SourceFile
    names: list[str]
    roles: dict[str, int]
    group_bytes: list[int]
    kind: str = "parquet"

    @classmethod
    def detect(cls, file: SourceFile, options: ReadOptions) -> Self:
        if file.member:
            raise InputError(f"{file} is Parquet inside a zip file. Unpack it first.")
        with _opened(file) as parquet:
            names, metadata = parquet.schema_arrow.names, parquet.metadata
            sizes = [metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)]
        file.check_unpacked_size(sum(sizes))
        return cls(file, names, checked_roles(names, options, file), sizes)

    def pieces(self) -> list[Range]:
        """Ranges of row groups."""
        _, starts = np.unique(np.cumsum([0, *self.group_bytes])[:-1] // PIECE_BYTES, True)
        return list(zip(starts.tolist(), [*starts[1:].tolist(), None], strict=False))

    def read(self, piece: Range = (0, None), size: int = BLOCK_BYTES) -> Iterator[Fields]:
        groups = range(len(self.group_bytes))[slice(*piece)]
        wanted = {role: self.names[index] for role, index in self.roles.items()}
        with _opened(self.file) as parquet:
            for batch in parquet.iter_batches(
                size // 1024, groups, list(set(wanted.values())), use_threads=False
            ):
                columns = {
                    role: _as_text(batch[name]).cast(pa.large_binary())
                    for role, name in wanted.items()
                }
                for cells in columns.values():
                    if (pc.max(pc.binary_length(cells)).as_py() or 0) > MAX_ROW_BYTES:
                        raise row_too_long(self.file)
                rows = len(batch)
                yield Fields(columns, np.arange(rows), np.zeros(rows, np.uint8), rows)

    def unescape(self, text: str) -> str:
        return text


@contextmanager
def _opened(file: SourceFile) -> Iterator[pq.ParquetFile]:
    with file.location.open() as stream:
        try:
            yield pq.ParquetFile(stream)
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{file} is truncated, damaged or has columns of an unusual type ({error}). "
                "Fetch or export it again."
            ) from error


def _as_text(cells: pa.Array, null: str = "") -> pa.Array:
    """Nested lists become JSON, so that one parser checks the strokes of every format."""
    if isinstance(cells, pa.ExtensionArray):  # Only the stored values: never a library's own types.
        cells = cells.storage
    if pa.types.is_nested(cells.type):
        cells = cells.cast(pa.large_list(cells.type.field(0).type))
        items = pa.LargeListArray.from_arrays(cells.offsets, _as_text(cells.values, "null"))
        comma, opening, closing, nothing = pa.array([",", "[", "]", ""], pa.large_string())
        return pc.binary_join_element_wise(opening, pc.binary_join(items, comma), closing, nothing)
    return cells.cast(pa.large_string()).fill_null(null)
