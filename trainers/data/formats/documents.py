"""Files that are read whole into records, by Python: unusual JSON, .npz, SVG and InkML."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa

from trainers.data.columns import NotDrawings, checked_roles
from trainers.data.formats.base import Fields, Range
from trainers.data.options import ReadOptions
from trainers.data.sources import SourceFile
from trainers.data.streams import BLOCK_BYTES

Record = dict[str, Any]


@dataclass(frozen=True)
class Document:
    file: SourceFile
    kind: str
    load: Callable[[], list[Record]]
    names: list[str]
    roles: dict[str, int]
    records: int

    @classmethod
    def detect(
        cls, file: SourceFile, kind: str, load: Callable[[], list[Record]], options: ReadOptions
    ) -> Self:
        if not (records := load()):
            raise NotDrawings(f"{file} has no rows.")
        names = list(dict.fromkeys(name for record in records for name in record))
        roles = {"drawing": 0} if names == ["drawing"] else checked_roles(names, options, file)
        return cls(file, kind, load, names, roles, len(records))

    def pieces(self) -> list[Range]:
        return [(0, None)]

    def read(self, piece: Range = (0, None), size: int = BLOCK_BYTES) -> Iterator[Fields]:
        records = iter(self.load())
        while some := list(islice(records, size // 1024 + 1)):
            columns = {
                role: pa.array(
                    [_cell(each.get(self.names[index])) for each in some], pa.large_binary()
                )
                for role, index in self.roles.items()
            }
            yield Fields(columns, np.arange(len(some)), np.zeros(len(some), np.uint8), len(some))

    def unescape(self, text: str) -> str:
        return text


def _cell(value: Any) -> bytes:
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
    return text.encode(errors="replace")
