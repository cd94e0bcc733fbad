"""A growing table, stored as immutable segments because object stores can't append."""

import threading
from typing import Any

from trainers.runs.records import Record
from trainers.storage import Location


class Segment(Record):
    columns: dict[str, list[Any]]


class SeriesWriter:
    """`add` never waits for storage. Any thread may `flush`."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._rows: list[dict[str, Any]] = []
        self._segments = 0
        self._flushing = threading.Lock()

    def add(self, **row: Any) -> None:
        self._rows.append(row)

    def flush(self) -> None:
        with self._flushing:
            if rows := self._rows[:]:
                segment = Segment(columns={name: [row[name] for row in rows] for name in rows[0]})
                file = self._folder / f"{self._segments:06}.json"
                file.write(segment.model_dump_json().encode())
                del self._rows[: len(rows)]
                self._segments += 1


def read_series(folder: Location) -> list[dict[str, Any]]:
    segments = filter(None, map(Segment.find, folder.children()))
    return [
        dict(zip(segment.columns, values, strict=True))
        for segment in segments
        for values in zip(*segment.columns.values(), strict=True)
    ]
