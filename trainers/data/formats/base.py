"""What the readers have in common."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from trainers.data.arrays import cut, read_only
from trainers.data.sources import SourceFile
from trainers.data.streams import BLOCK_BYTES, MAX_ROW_BYTES, row_too_long

Range = tuple[int, int | None]


@dataclass
class Fields:
    """Consecutive rows of a file, split into columns of bytes but not yet understood."""

    columns: dict[str, pa.Array]  # by role; `strokes` stands for a `drawing` already packed
    lines: np.ndarray  # of each row, counting from 0 where this stretch of the file begins
    problems: np.ndarray
    line_count: int

    def only(self, keep: np.ndarray) -> "Fields":
        dropped = len(keep) - int(keep.sum())
        is_tail = keep[dropped:].all()  # as after a header, and then nothing needs copying
        columns = {
            role: cells[dropped:] if is_tail else cells.filter(keep)
            for role, cells in self.columns.items()
        }
        return Fields(columns, self.lines[keep], self.problems[keep], self.line_count)


class Reader(Protocol):
    @property
    def file(self) -> SourceFile: ...

    @property
    def kind(self) -> str: ...

    @property
    def roles(self) -> dict[str, int]: ...

    def pieces(self) -> list[Range]:
        """Parts of the file that can be read side by side."""

    def read(self, piece: Range = (0, None), size: int = BLOCK_BYTES) -> Iterator[Fields]: ...

    def unescape(self, text: str) -> str: ...


class Scan(NamedTuple):
    """What a scanner found at the front of a buffer."""

    spans: np.ndarray  # (rows, roles, 2)
    lines: np.ndarray
    problems: np.ndarray
    line_count: int
    consumed: int


def scan_blocks(
    file: SourceFile,
    blocks: Iterable[bytes],
    roles: Iterable[str],
    scan: Callable[[np.ndarray, bool], Scan],
) -> Iterator[Fields]:
    """Feed blocks to `scan(buffer, is_last)`, carrying over the row that a block's end cuts."""
    rest, blocks = b"", filter(None, blocks)
    while True:
        block = next(blocks, b"")
        buffer = rest + block
        text = read_only(buffer)
        found = Scan(*scan(text, not block))
        rest = buffer[found.consumed :]
        if max(len(rest), np.diff(found.spans).max(initial=0)) > MAX_ROW_BYTES:
            raise row_too_long(file)
        if found.consumed:
            columns = {role: cut(text, found.spans[:, slot]) for slot, role in enumerate(roles)}
            yield Fields(columns, found.lines, found.problems, found.line_count)
        if not block:
            return
