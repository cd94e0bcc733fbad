"""Write simplified drawings as CSV or ndjson."""

import csv
import json
from collections.abc import Iterable, Iterator
from typing import Any

from trainers.data.chunks import Chunk
from trainers.data.selection import Selection
from trainers.data.spreadsheet import protect
from trainers.data.survey import Survey
from trainers.errors import InputError
from trainers.strokes.packed import unpack

from .outputs import Output

# Kaggle's columns in Kaggle's order, by the role that fills each.
_COLUMNS = {
    "country": "countrycode",
    "strokes": "drawing",
    "key": "key_id",
    "recognized": "recognized",
    "timestamp": "timestamp",
    "label": "word",
    "writer": "writer",
}


def convert(survey: Survey, chunks: Iterable[Chunk], out: Output) -> Selection:
    """Write the good rows, duplicates too, and return what was counted.

    `chunks` must have been read with `details`.
    """
    name = ".csv" if out.is_standard else out.location.name.lower()
    if not name.removesuffix(".gz").endswith((".csv", ".ndjson", ".jsonl")):
        raise InputError(
            f"Can't tell the format of {out}. End its name in .csv or .ndjson.", code="bad_value"
        )
    out.check_against(survey)
    roles = {"strokes", *(role for item in survey.inputs for role in item.reader.roles)}
    roles = roles | {"label"} if survey.inputs[0].labelled else roles
    columns = {role: column for role, column in _COLUMNS.items() if role in roles}

    selection = Selection(survey, keep_duplicates=True)
    rows = (row for chunk, _ in selection.select(chunks) for row in _rows(chunk, columns))
    with out.writing() as file:
        if name.removesuffix(".gz").endswith(".csv"):
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(columns.values())
            writer.writerows(map(_cells, rows))
        else:
            for row in rows:
                file.write(json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n")
    return selection


def _rows(chunk: Chunk, columns: dict[str, str]) -> Iterator[dict[str, Any]]:
    for row in chunk.table.to_pylist():
        row["strokes"] = unpack(row["strokes"])
        row["label"] = chunk.labels[row["label"]]
        yield {column: row.get(role) for role, column in columns.items()}


def _cells(row: dict[str, Any]) -> list[Any]:
    return [protect(value) if isinstance(value, str) else value for value in row.values()]
