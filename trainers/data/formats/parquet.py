"""Parquet, with strokes as JSON text or as nested lists."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainers.data.columns import checked_roles
from trainers.data.formats.base import Fields
from trainers.data.options import ReadOptions
from trainers.data.sources import SourceFile
from trainers.data.streams import (
    BLOCK_BYTES,
    MAX_ROW_BYTES,
    PIECE_BYTES,
    WHOLE_FILE,
    Range,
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
            names = parquet.schema_arrow.names
            metadata = parquet.metadata
            sizes = [metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)]
        file.check_unpacked_size(sum(sizes))
        return cls(file, names, checked_roles(names, options, file), sizes)

    def pieces(self) -> list[Range]:
        """Return ranges of row groups, of about PIECE_BYTES each."""
        group_offsets = np.cumsum([0, *self.group_bytes])[:-1]
        _, first_groups = np.unique(group_offsets // PIECE_BYTES, return_index=True)
        starts = first_groups.tolist()
        return [Range(start, end) for start, end in zip(starts, [*starts[1:], None], strict=False)]

    def read(self, piece: Range = WHOLE_FILE, size: int = BLOCK_BYTES) -> Iterator[Fields]:
        groups = range(len(self.group_bytes))[piece.start : piece.end]
        wanted = {role: self.names[index] for role, index in self.roles.items()}
        with _opened(self.file) as parquet:
            class_names = _hugging_face_classes(parquet.schema_arrow)
            for batch in parquet.iter_batches(
                size // 1024, groups, list(set(wanted.values())), use_threads=False
            ):
                columns = {}
                for role, name in wanted.items():
                    cells = _as_text(_named(batch[name], class_names.get(name)))
                    if (pc.max(pc.binary_length(cells)).as_py() or 0) > MAX_ROW_BYTES:
                        raise row_too_long(self.file)
                    columns[role] = cells.cast(pa.large_binary())
                rows = len(batch)
                yield Fields(columns, np.arange(rows), np.zeros(rows, np.uint8), rows)

    def unescape(self, text: str) -> str:
        return text


@contextmanager
def _opened(file: SourceFile) -> Iterator[pq.ParquetFile]:
    with file.location.open() as stream:
        try:
            yield pq.ParquetFile(stream)
        except pa.ArrowNotImplementedError as error:
            raise InputError(f"{file} has a column of a type that isn't read ({error}).") from error
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{file} is truncated or damaged ({error}). Fetch or export it again.",
                code="damaged",
            ) from error


def _as_text(cells: pa.Array, null: str = "") -> pa.Array:
    """Return cells as strings. Lists become JSON, so that one parser checks every format."""
    if isinstance(cells, pa.ExtensionArray):  # Only the stored values: never a library's own types.
        cells = cells.storage
    if pa.types.is_struct(cells.type):
        return _struct_as_text(cells)
    if pa.types.is_nested(cells.type):
        cells = cells.cast(pa.large_list(cells.type.field(0).type))
        return _joined(cells.offsets, _as_text(cells.values, "null"))
    return cells.cast(pa.large_string()).fill_null(null)


def _joined(offsets: pa.Array, items: pa.Array) -> pa.Array:
    """Return "[a,b,...]" for each list of items."""
    lists = pa.LargeListArray.from_arrays(offsets, items)
    return _concatenated("[", pc.binary_join(lists, pa.scalar(",", pa.large_string())), "]")


def _concatenated(*parts: str | pa.Array) -> pa.Array:
    """Concatenate strings row by row."""
    separator = ""
    values = [
        pa.scalar(part, pa.large_string()) if isinstance(part, str) else part
        for part in (*parts, separator)
    ]
    return pc.binary_join_element_wise(*values)


def _struct_as_text(cells: pa.StructArray) -> pa.Array:
    """{x: [xs, ...], y: [ys, ...]}, as on Hugging Face, stays in Arrow. Others need Python."""
    with suppress(KeyError, IndexError, pa.ArrowException):
        xs, ys = (pc.struct_field(cells, axis) for axis in ("x", "y"))
        xs, ys = (each.cast(pa.large_list(each.type.field(0).type)) for each in (xs, ys))
        if pa.types.is_nested(xs.type.value_type) and xs.offsets.equals(ys.offsets):
            strokes = _concatenated("[", _as_text(xs.values), ",", _as_text(ys.values), "]")
            return _joined(xs.offsets, strokes)
    texts = [json.dumps(each, default=str) for each in cells.to_pylist()]
    return pa.array(texts, pa.large_string())


def _hugging_face_classes(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the class names of each label column, which Hugging Face keeps as metadata."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: each["names"] for name, each in features.items() if "names" in each}
    return {}


def _named(cells: pa.Array, names: list[str] | None) -> pa.Array:
    """Replace class numbers by their names."""
    if not names or not pa.types.is_integer(cells.type):
        return cells
    return pa.array(names).take(pc.if_else(pc.less(cells, 0), None, cells))  # -1 is no label.
