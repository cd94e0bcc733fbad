"""What the readers have in common."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from trainers.data.arrays import cut, read_only
from trainers.data.sources import SourceFile
from trainers.data.streams import BLOCK_BYTES, MAX_ROW_BYTES, WHOLE_FILE, Range, row_too_long


@dataclass
class Fields:
    """Consecutive rows of a file, split into columns of bytes that are yet to be parsed."""

    columns: dict[str, pa.Array]  # by role; `strokes` stands for a `drawing` already packed
    lines: np.ndarray  # of each row, counting from 0 where this stretch of the file begins
    problems: np.ndarray  # a Problem for each row
    line_count: int

    def only(self, keep: np.ndarray) -> "Fields":
        """Return the rows where `keep` is true."""
        dropped = len(keep) - int(keep.sum())
        is_tail = keep[dropped:].all()  # as after a header, and then nothing needs copying
        columns = {
            role: cells[dropped:] if is_tail else cells.filter(keep)
            for role, cells in self.columns.items()
        }
        return Fields(columns, self.lines[keep], self.problems[keep], self.line_count)


class Reader(Protocol):
    """Splits one file into rows and columns."""

    @property
    def file(self) -> SourceFile: ...

    @property
    def kind(self) -> str:
        """The format's name, as reports give it."""

    @property
    def names(self) -> list[str]:
        """The file's own names for its columns."""

    @property
    def roles(self) -> dict[str, int]:
        """For each role that a column plays, that column's index in `names`."""

    def pieces(self) -> list[Range]:
        """Return parts of the file that can be read side by side."""

    def read(self, piece: Range = WHOLE_FILE, size: int = BLOCK_BYTES) -> Iterator[Fields]:
        """Yield the rows of a piece, about `size` bytes of them at a time."""

    def unescape(self, text: str) -> str:
        """Undo the format's quoting in a cell."""


class Scan(NamedTuple):
    """The whole rows that a scanner found at the front of a buffer."""

    spans: np.ndarray  # the start and end of each cell, with the shape (rows, roles, 2)
    lines: np.ndarray
    problems: np.ndarray
    line_count: int
    consumed: int  # bytes


def scan_blocks(
    file: SourceFile,
    blocks: Iterable[bytes],
    roles: Iterable[str],
    scan: Callable[[np.ndarray, bool], Scan],
) -> Iterator[Fields]:
    """Feed blocks to `scan(buffer, is_last)`, carrying over the row that a block's end cuts."""
    blocks = filter(None, blocks)
    rest = b""
    while True:
        block = next(blocks, b"")
        buffer = rest + block
        text = read_only(buffer)
        found = scan(text, not block)
        rest = buffer[found.consumed :]
        longest_cell = np.diff(found.spans).max(initial=0)
        if max(len(rest), longest_cell) > MAX_ROW_BYTES:
            raise row_too_long(file)
        if found.consumed:
            columns = {role: cut(text, found.spans[:, slot]) for slot, role in enumerate(roles)}
            yield Fields(columns, found.lines, found.problems, found.line_count)
        if not block:
            return
