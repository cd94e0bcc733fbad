"""Files that are read whole into records, by Python: unusual JSON, .npz, SVG and InkML."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa

from trainers.data.columns import NotDrawings, checked_roles
from trainers.data.formats.base import Fields
from trainers.data.options import ReadOptions
from trainers.data.sources import SourceFile
from trainers.data.streams import BLOCK_BYTES, WHOLE_FILE, Range
from trainers.strokes.problems import Problem

# Values by column name. A `drawing` may also be a Problem, or a function that makes the strokes.
Record = dict[str, Any]
_BYTES_PER_RECORD = 1024  # a guess, to turn a block's size into a number of records


@dataclass(frozen=True)
class Document:
    file: SourceFile
    kind: str
    load: Callable[[], list[Record]]
    names: list[str]
    roles: dict[str, int]
    record_count: int

    @classmethod
    def detect(
        cls, file: SourceFile, kind: str, load: Callable[[], list[Record]], options: ReadOptions
    ) -> Self:
        records = load()
        if not records:
            raise NotDrawings(f"{file} has no rows.")
        names = list(dict.fromkeys(name for record in records for name in record))
        roles = {"drawing": 0} if names == ["drawing"] else checked_roles(names, options, file)
        return cls(file, kind, load, names, roles, len(records))

    def pieces(self) -> list[Range]:
        return [WHOLE_FILE]

    def read(self, piece: Range = WHOLE_FILE, size: int = BLOCK_BYTES) -> Iterator[Fields]:
        records = iter(self.load())
        while block := list(islice(records, size // _BYTES_PER_RECORD + 1)):
            columns = {}
            for role, index in self.roles.items():
                cells = [_cell(record.get(self.names[index])) for record in block]
                columns[role] = pa.array(cells, pa.large_binary())
            problems = np.array([_problem(record) for record in block], np.uint8)
            yield Fields(columns, np.arange(len(block)), problems, len(block))

    def unescape(self, text: str) -> str:
        return text


def _problem(record: Record) -> Problem:
    drawing = record.get("drawing")
    return drawing if isinstance(drawing, Problem) else Problem.NONE


def _cell(value: Any) -> bytes:
    """Return a value as a text file would hold it."""
    if callable(value):
        value = value()
    if value is None or isinstance(value, Problem):
        return b""
    text = value if isinstance(value, str) else json.dumps(value)
    return text.encode(errors="replace")
