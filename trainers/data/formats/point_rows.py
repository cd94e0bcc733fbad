"""Tables with one row for each point. Points of a drawing may lie anywhere in the file."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainers.data.columns import POINT_ROLES
from trainers.data.formats.base import Fields, Range, Reader
from trainers.data.sources import SourceFile
from trainers.data.spreadsheet import RUINED_KEY
from trainers.data.streams import BLOCK_BYTES
from trainers.errors import InputError
from trainers.strokes.problems import Problem

_NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class PointRows:
    table: Reader

    @property
    def file(self) -> SourceFile:
        return self.table.file

    @property
    def kind(self) -> str:
        return f"{self.table.kind} of points"

    @property
    def roles(self) -> dict[str, int]:
        return self.table.roles

    def pieces(self) -> list[Range]:
        return [(0, None)]

    def unescape(self, text: str) -> str:
        return self.table.unescape(text)

    def read(self, piece: Range = (0, None), size: int = BLOCK_BYTES) -> Iterator[Fields]:
        blocks = list(self.table.read())
        if not any(len(fields.lines) for fields in blocks):
            return
        cells = {role: pa.concat_arrays([f.columns[role] for f in blocks]) for role in self.roles}
        starts = np.cumsum([0, *(fields.line_count for fields in blocks)])
        lines = np.concatenate([f.lines + start for f, start in zip(blocks, starts, strict=False)])
        problems = np.concatenate([fields.problems for fields in blocks])

        places = np.stack(
            [_places(cells[role], role) for role in ("stroke", "order") if role in cells]
        )
        problems[np.isnan(places).any(axis=0) & (problems == 0)] = Problem.NO_PLACE
        points = np.stack([_numbers(cells["x"]), _numbers(cells["y"])])
        drawings = self._drawing_numbers(cells, lines, problems, places[0])

        by_drawing = np.argsort(drawings, kind="stable")
        groups = np.split(by_drawing, np.flatnonzero(np.diff(drawings[by_drawing])) + 1)
        groups = [
            copy
            for rows in groups
            for copy in _copies(rows, np.vstack([places[:, rows], points[:, rows]]))
        ]
        firsts = np.array([rows[0] for rows in groups])
        columns = {role: cells[role].take(firsts) for role in cells if role not in POINT_ROLES}
        texts = [_as_text(places[:, rows], points[:, rows]) for rows in groups]
        columns["drawing"] = pa.array(texts, pa.large_binary())
        worst = np.array([problems[rows].max() for rows in groups], np.uint8)
        yield Fields(columns, lines[firsts], worst, int(starts[-1]))

    def _drawing_numbers(
        self,
        cells: dict[str, pa.Array],
        lines: np.ndarray,
        problems: np.ndarray,
        strokes: np.ndarray,
    ) -> np.ndarray:
        """In the order of their first rows. Keys that would merge or split drawings are refused."""
        drawings, ask = (
            np.zeros(len(lines), np.int64),
            "Name the right column with --column key=NAME.",
        )
        for role in cells.keys() & {"key", "label", "writer"}:
            pairs = drawings * len(lines) + np.asarray(cells[role].dictionary_encode().indices)
            drawings = np.asarray(pa.array(pairs).dictionary_encode().indices, np.int64)
        about = f"{self.file} has one row for each point"
        if "key" not in cells:
            if drawings.any() or (np.diff(strokes) < 0).any():
                raise InputError(f"{about}, but no column says which drawing a point is in. {ask}")
            return drawings
        faults = {"^$": "is empty", RUINED_KEY: "has been rounded by a spreadsheet"}
        for pattern, fault in faults.items():
            is_faulty = np.asarray(pc.match_substring_regex(cells["key"], pattern))
            for row in np.flatnonzero(is_faulty & (problems == 0))[:1]:
                raise InputError(
                    f"{about}, and the key in line {lines[row] + 1} {fault}, so drawings would be "
                    "merged. Give every row its drawing's whole key."
                )
        if 1 < len(lines) == drawings.max() + 1:
            raise InputError(
                f"{about}, and its key differs in each, as a row's number would. {ask}"
            )
        return drawings


def _numbers(cells: pa.Array) -> np.ndarray:
    numbers = pc.if_else(
        pc.match_substring_regex(cells, _NUMBER), cells, pa.scalar(b"nan", cells.type)
    )
    text = pc.replace_substring_regex(pc.replace_substring(numbers, ",", "."), r"^\+", "")
    return np.array(text.cast(pa.large_string()).cast(pa.float64()))


def _places(cells: pa.Array, role: str) -> np.ndarray:
    """What to sort by: numbers, or times, or else the order in the file. NaN for an empty cell."""
    is_empty, places = np.asarray(pc.binary_length(cells)) == 0, _numbers(cells)
    if np.isnan(places[~is_empty]).any():
        places = np.asarray(cells.dictionary_encode().indices, float)
        if role == "order":
            import pandas as pd  # Slow to import, and no other format needs it.

            texts = pd.Series([cell.decode(errors="replace") for cell in cells.to_pylist()])
            texts = texts.str.replace(r"^(?=\d+:\d\d)", "2000-01-01T", regex=True)
            times = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
            are_times = times[~is_empty].notna().all()
            places = np.array(times.rank(method="dense")) if are_times else np.zeros(len(cells))
    if role == "order" and is_empty.all():
        return np.zeros(len(cells))
    return np.where(is_empty, np.nan, places)


def _copies(rows: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """A drawing's rows, cut where all of them begin again, as in a file that was appended twice."""
    is_first = (values == values[:, :1]).all(axis=0)
    for length in [] if is_first.all() else np.flatnonzero(is_first)[1:].tolist():
        if len(rows) % length == 0 and np.array_equal(values[:, length:], values[:, :-length]):
            return np.split(rows, len(rows) // length)
    return [rows]


def _as_text(places: np.ndarray, points: np.ndarray) -> bytes:
    order = np.lexsort(places[::-1])
    strokes = np.split(points[:, order], np.flatnonzero(np.diff(places[0, order])) + 1, axis=1)
    return str([stroke.tolist() for stroke in strokes]).encode()
