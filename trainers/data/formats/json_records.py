"""ndjson, and a JSON list of drawings. A record is an object, or just the list of strokes."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa

from trainers.data.arrays import from_arrow
from trainers.data.columns import checked_roles, find_roles, has_strokes
from trainers.data.formats.base import Fields, Range, Scan, scan_blocks
from trainers.data.formats.json_document import values_in
from trainers.data.formats.json_scan import scan_json
from trainers.data.options import ReadOptions
from trainers.data.sources import SourceFile
from trainers.data.streams import BLOCK_BYTES, HEAD_BYTES, Text, head_lines
from trainers.errors import InputError
from trainers.strokes.layouts import is_drawing


@dataclass(frozen=True)
class JsonRecords:
    text: Text
    names: list[str]
    roles: dict[str, int]
    kind: str  # "ndjson" or "json"

    @classmethod
    def detect(cls, text: Text, head: bytes, options: ReadOptions) -> Self | None:
        """None if the file must be read whole."""
        start = "\n".join(head_lines(head, text.file)).lstrip()
        lines = [line.strip() for line in start.split("\n", 20)[:20] if line.strip()]
        by_line = [
            value
            for line in lines
            for value in _some_values(line, 1)
            if isinstance(value, dict | list)
        ]
        items = _some_values(start[1:], 20) if start.startswith("[") else []

        def is_record(value: Any) -> bool:
            has_them = isinstance(value, dict) and has_strokes(find_roles(list(value), options))
            return has_them or is_drawing(value)

        if any(map(is_record, items)) and not is_drawing(items):
            kind, records = "json", items
        elif (text.file.suffix != ".json" and (by_line or len(lines[0]) > 1)) or (
            len(lines) > 1
            and len(lines[0]) > 1
            and any(map(is_record, by_line[:2]))
            and by_line[1:]
        ):
            kind, records = "ndjson", by_line
        else:
            return None
        keys = [key for record in records if isinstance(record, dict) for key in record]
        if not records:  # The first is cut off, or very long.
            keys = re.findall(r'"([^"\\]+)"\s*:', start[: 4 * HEAD_BYTES])
        names = list(dict.fromkeys(keys)) or ["drawing"]
        return cls(
            text, names, checked_roles(names, options, text.file) if keys else {"drawing": 0}, kind
        )

    @property
    def file(self) -> SourceFile:
        return self.text.file

    def pieces(self) -> list[Range]:
        return self.text.pieces() if self.kind == "ndjson" else [(0, None)]

    def read(self, piece: Range = (0, None), size: int = BLOCK_BYTES) -> Iterator[Fields]:
        keys = from_arrow(pa.array([self.names[index] for index in self.roles.values()]))
        by_line = self.kind == "ndjson"

        def scan(text: np.ndarray, is_last: bool) -> Scan:
            found = Scan(*scan_json(text, is_last, by_line, *keys))
            if is_last and not by_line and not 0 < found.consumed == len(text):
                raise InputError(
                    f"{self.text.file} is truncated or damaged: it isn't one whole JSON list. "
                    "Fetch or export it again."
                )
            return found

        blocks = self.text.blocks(*piece, size)
        return scan_blocks(self.text.file, blocks if by_line else _inside(blocks), self.roles, scan)

    def unescape(self, text: str) -> str:
        try:
            return str(json.loads(f'"{text}"')).encode(errors="replace").decode()
        except ValueError:
            return text


def _some_values(text: str, most: int) -> list[Any]:
    found: list[Any] = []
    with suppress(ValueError, RecursionError):
        found.extend(islice(values_in(text), most))
    return found


def _inside(blocks: Iterator[bytes]) -> Iterator[bytes]:
    yield next(blocks, b"").replace(b"[", b" ", 1)
    yield from blocks
