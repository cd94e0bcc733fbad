"""A growing table, stored as immutable segments because object stores can't append."""

from functools import lru_cache
from typing import Any, Self

from pydantic import model_validator

from trainers.runs.records import Record
from trainers.storage import FileInfo, Location


class Segment(Record):
    columns: dict[str, list[Any]]

    @model_validator(mode="after")
    def _is_a_table_of_steps(self) -> Self:
        if "step" not in self.columns or len(set(map(len, self.columns.values()))) > 1:
            raise ValueError("it is no table of steps")
        return self


class SeriesWriter:
    """`add` never waits for storage. One thread at a time may `flush`."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._rows: list[dict[str, Any]] = []
        self._segments = 0

    def add(self, **row: Any) -> None:
        self._rows.append(row)

    def flush(self) -> None:
        if rows := self._rows[:]:
            names = dict.fromkeys(name for row in rows for name in row)
            segment = Segment(columns={name: [row.get(name) for row in rows] for name in names})
            (self._folder / f"{self._segments:06}.json").write(segment.model_dump_json().encode())
            del self._rows[: len(rows)]
            self._segments += 1


def read_series(folder: Location) -> list[dict[str, Any]]:
    files = [file for file in folder.files() if not file.location.name.startswith(".")]
    segments = filter(None, map(_segment, files))
    return [
        dict(zip(segment.columns, values, strict=True))
        for segment in segments
        for values in zip(*segment.columns.values(), strict=True)
    ]


@lru_cache(maxsize=4096)
def _segment(file: FileInfo) -> Segment | None:
    """Whoever follows a run asks for the same segments again and again."""
    return Segment.find(file.location)
