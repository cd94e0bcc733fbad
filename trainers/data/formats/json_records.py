"""ndjson, and a JSON list of drawings. A record is an object, or just the list of strokes."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from trainers.data.arrays import from_arrow
from trainers.data.columns import NotDrawings, checked_roles, find_roles, has_strokes
from trainers.data.formats.base import Fields, Range, Scan, scan_blocks
from trainers.data.formats.json_scan import scan_json
from trainers.data.options import ReadOptions
from trainers.data.streams import BLOCK_BYTES, HEAD_BYTES, Text, decode
from trainers.errors import InputError


@dataclass(frozen=True)
class JsonRecords:
    text: Text
    names: list[str]
    roles: dict[str, int]
    kind: str  # "ndjson" or "json"

    @classmethod
    def detect(cls, text: Text, head: bytes, options: ReadOptions) -> Self:
        file = text.file
        start = re.sub(rb"\s+", b"", head[:HEAD_BYTES])
        # Three brackets open one drawing, and four a list of drawings.
        is_list = bool(re.match(rb"\[(\{|\]|\[\]|\[\[\[)", start))
        keys = re.findall(r'"([^"\\]+)"\s*:', decode(head[: 4 * HEAD_BYTES]))
        names = list(dict.fromkeys(keys)) or ["drawing"]
        if file.suffix == ".json" and not (
            has_strokes(find_roles(names, options)) and re.search(rb'\[\[\[|"[xX]"', start)
        ):
            raise NotDrawings(
                f"{file} holds no list of drawings. If it does, name their key with "
                "--column drawing=NAME."
            )
        roles = checked_roles(names, options, file) if keys else {"drawing": 0}
        return cls(text, names, roles, "json" if is_list else "ndjson")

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


def _inside(blocks: Iterator[bytes]) -> Iterator[bytes]:
    yield next(blocks, b"").replace(b"[", b" ", 1)
    yield from blocks
