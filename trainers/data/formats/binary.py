"""Google's .bin files: for each drawing a fixed header, then strokes laid out as we pack them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trainers.data.arrays import from_arrow
from trainers.data.formats.base import Fields, Scan, scan_blocks
from trainers.data.sources import SourceFile
from trainers.data.streams import BLOCK_BYTES, WHOLE_FILE, Range, unpacked_blocks
from trainers.errors import InputError
from trainers.strokes.jit import kernel
from trainers.strokes.packed import measure, read_count
from trainers.strokes.problems import MAX_POINTS, MAX_STROKES, Problem

HEADER = np.dtype([("key", "<u8"), ("country", "S2"), ("recognized", "u1"), ("timestamp", "<u4")])
HEADER_BYTES = HEADER.itemsize
RECOGNIZED_AT = 10  # that byte's offset in the header


@dataclass(frozen=True)
class Binary:
    file: SourceFile
    kind: str = "bin"

    @property
    def names(self) -> list[str]:
        return []  # The file has no columns for a user to choose from.

    @property
    def roles(self) -> dict[str, int]:
        return dict.fromkeys(("strokes", *(HEADER.names or ())), 0)

    def pieces(self) -> list[Range]:
        return [WHOLE_FILE]

    def read(self, piece: Range = WHOLE_FILE, size: int = BLOCK_BYTES) -> Iterator[Fields]:
        blocks = unpacked_blocks(self.file, size)
        for fields in scan_blocks(self.file, blocks, ("header", "strokes"), self._scan):
            headers = from_arrow(fields.columns.pop("header")).data.view(HEADER)
            for role in self.roles.keys() - {"strokes"}:
                values = headers[role].astype("M8[s]") if role == "timestamp" else headers[role]
                cells = pa.array(np.ascontiguousarray(values))
                text = cells if role == "country" else cells.cast(pa.string())
                fields.columns[role] = text.cast(pa.large_binary())
            yield fields

    def unescape(self, text: str) -> str:
        return text

    def _scan(self, data: np.ndarray, is_last: bool) -> Scan:
        spans, problems, consumed = _scan_records(data)
        if is_last and consumed < len(data):
            raise InputError(
                f"{self.file} is truncated, or isn't a Quick, Draw! .bin file: it ends in the "
                "middle of a drawing. Fetch it again.",
                code="damaged",
            )
        return Scan(spans, np.arange(len(spans)), problems, len(spans), consumed)


@kernel
def _scan_records(data: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the spans of each record's header and strokes, its problem, and the bytes used."""
    most = len(data) // (HEADER_BYTES + 2)
    spans = np.empty((most, 2, 2), np.int64)
    problems = np.zeros(most, np.uint8)
    at = rows = 0
    while True:
        start = at + HEADER_BYTES
        end, is_well_formed = measure(data, start)
        if end < 0:
            return spans[:rows], problems[:rows], at
        strokes = read_count(data, start)
        points = (end - start) // 2 - strokes - 1
        if not is_well_formed:
            problems[rows] = Problem.NO_STROKES.value
        elif data[at + RECOGNIZED_AT] > 1:
            problems[rows] = Problem.RECOGNIZED.value
        elif strokes > MAX_STROKES or points > MAX_POINTS:
            problems[rows] = Problem.TOO_LARGE.value
        spans[rows, 0, 0], spans[rows, 0, 1] = at, start
        spans[rows, 1, 0], spans[rows, 1, 1] = start, (start if problems[rows] else end)
        at = end
        rows += 1
