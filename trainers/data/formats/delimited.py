"""CSV and its relatives: find the header and the delimiter, then read."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainers.data.columns import checked_roles, find_roles, has_strokes, plain
from trainers.data.formats.base import Fields, Range, scan_blocks
from trainers.data.formats.csv_scan import scan_csv
from trainers.data.options import ReadOptions
from trainers.data.sources import SourceFile
from trainers.data.spreadsheet import RUINED_KEY, unprotect
from trainers.data.streams import BLOCK_BYTES, Text, head_lines
from trainers.errors import InputError

DELIMITERS = "\t;|,"
MAX_TITLE_LINES = 30
# What the cells of Kaggle's columns look like, for files without a header.
_LOOKS = {
    "drawing": r"\[.*",
    "recognized": r"(?i)true|false",
    "timestamp": r"\d+[-/.]\d+[-/.]\d+([ T].*)?|\d+:\d+([:.]\d+)*",
    "key_id": rf"\d{{10,}}|{RUINED_KEY}",
    "countrycode": r"[A-Z]{2}",
    "": r"\d*",
    "word": r".+",
}


@dataclass(frozen=True)
class Delimited:
    text: Text
    delimiter: str
    names: list[str]
    roles: dict[str, int]
    skipped_lines: int  # the title and the header
    multiline: bool
    kind: str = "csv"

    @classmethod
    def detect(cls, text: Text, head: bytes, options: ReadOptions) -> Self:
        lines = head_lines(head, text.file)
        delimiter, names, skipped = _find_header(lines, options) or _guess_header(text, lines)
        roles = checked_roles(names, options, text.file)
        multiline = sum(line.count('"') % 2 for line in lines) > 1
        return cls(text, delimiter, names, roles, skipped, multiline)

    @property
    def file(self) -> SourceFile:
        return self.text.file

    def pieces(self) -> list[Range]:
        # Where rows span lines, a reader that starts in the middle can't tell where one begins.
        return [(0, None)] if self.multiline else self.text.pieces()

    def read(self, piece: Range = (0, None), size: int = BLOCK_BYTES) -> Iterator[Fields]:
        slots = np.full(len(self.names), -1)
        slots[list(self.roles.values())] = range(len(self.roles))
        marker = "drawing" if "drawing" in self.roles else "x"
        header = pa.scalar(self.names[self.roles[marker]].encode(), pa.large_binary())
        to_skip = self.skipped_lines if piece[0] == 0 else 0
        for fields in scan_blocks(
            self.text.file,
            self.text.blocks(*piece, size),
            self.roles,
            lambda text, last: scan_csv(text, last, ord(self.delimiter), slots, len(self.roles)),
        ):
            # Files joined with `cat` repeat their header.
            is_header = pc.equal(fields.columns[marker], header).to_numpy(zero_copy_only=False)
            keep = (fields.lines >= to_skip) & ~is_header
            to_skip -= fields.line_count
            yield fields.only(keep)

    def unescape(self, text: str) -> str:
        return unprotect(text.replace('""', '"'))


def _cells(line: str, delimiter: str) -> list[str]:
    # Strokes can outgrow the csv module's limit on a field, and only their start matters here.
    line = re.sub(r"\[[\[\]\d\s.,eE+-]*\]", "[]", line.strip("\r"))[:100_000]
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _split_best(line: str) -> tuple[str, list[str]]:
    splits = [(delimiter, _cells(line, delimiter)) for delimiter in DELIMITERS]
    return max(splits, key=lambda split: len(split[1]))


def _find_header(lines: list[str], options: ReadOptions) -> tuple[str, list[str], int] | None:
    """The delimiter, the column names, and the number of lines up to and with the header."""
    found = None
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        if re.search(r"\[ *[\[{]", line):
            break
        delimiter, names = _split_best(line)
        if has_strokes(find_roles(names, options)):
            found = delimiter, names, index + 1
            if sum(map(bool, names)) > 1:  # A lone "Strokes" may be a title.
                break
    return found


def _guess_header(text: Text, lines: list[str]) -> tuple[str, list[str], int]:
    """For a file with no header that we know: its own header, or names for Kaggle's columns."""
    splits = [_split_best(line) for line in lines[: MAX_TITLE_LINES + 20]]
    data = [i for i, (_, cells) in enumerate(splits) if any(c.startswith("[") for c in cells)]
    above = splits[: data[0] if data else MAX_TITLE_LINES]
    widest = max(above, key=lambda split: sum(map(bool, split[1])), default=(",", []))
    if not data or sum(map(bool, widest[1])) >= max(2, len(splits[data[0]][1]) - 1):
        return *widest, 0  # `checked_roles` will say what is missing.

    delimiter, first = splits[data[0]]
    rows = [splits[i][1] for i in data if len(splits[i][1]) == len(first)]
    names = [_guess_name(cells) for cells in zip(*rows, strict=True)]
    flags = [i for i, cells in enumerate(zip(*rows, strict=True)) if set(cells) <= {"0", "1"}]
    if len(flags) == 1 and "recognized" not in names and {"word", "timestamp"} & set(names):
        names[flags[0]] = "recognized"
    numbers = any(not name and any(row[i] for row in rows) for i, name in enumerate(names))
    named = [plain(name) for name in names if name]
    if len(named) != len(set(named)) or (numbers and "word" not in names):
        raise InputError(
            f"{text.file} has no header, and line {data[0] + 1} doesn't show which column is the "
            "label and which the key. Add a header, such as key_id,word,drawing."
        )
    return delimiter, names, data[0]


def _guess_name(cells: tuple[str, ...]) -> str:
    filled = [cell for cell in cells if cell]
    for name, look in _LOOKS.items():
        if sum(bool(re.fullmatch(look, cell, re.DOTALL)) for cell in filled) > len(filled) / 2:
            return name
    return ""
