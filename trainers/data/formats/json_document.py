"""JSON that is neither a record on each line nor one list of records."""

import json
from collections.abc import Iterator
from typing import Any

from trainers.data.columns import NotDrawings, find_roles, has_strokes
from trainers.data.formats.documents import Record
from trainers.data.options import ReadOptions
from trainers.data.streams import Text
from trainers.errors import InputError, listed
from trainers.strokes.layouts import is_drawing


class _SeveralLists(Exception):
    """An object has drawings under more than one key, which may be classes or splits."""


def read_json_document(text: Text, options: ReadOptions) -> list[Record]:
    """Return a record for each drawing, or for each point, wherever they lie in the file."""
    whole = text.whole()
    try:
        records = [record for value in values_in(whole) for record in _records(value, options)]
    except (ValueError, RecursionError) as error:
        has_strokes_at_start = "[[[" in "".join(whole[:4096].split())
        kind = InputError if has_strokes_at_start else NotDrawings
        raise kind(f"{text.file} is truncated, or isn't JSON ({error}).") from error
    except _SeveralLists as keys:
        raise InputError(
            f"{text.file} has drawings under several keys: {keys}. Put them into one list, with a "
            "label in each, or into a file each.",
            code="ambiguous",
        ) from None
    if not records:
        raise NotDrawings(
            f"{text.file} holds no drawings in a layout that Sketchray knows.",
            remedy="If its records have some, name their key with --column drawing=NAME.",
            setting="data.columns.drawing",
        )
    return records


def values_in(text: str) -> Iterator[Any]:
    """Yield JSON values that follow each other."""
    decoder = json.JSONDecoder()
    at = 0
    while at < len(text):
        if text[at] in " \t\r\n,":
            at += 1
        else:
            value, at = decoder.raw_decode(text, at)
            yield value


def _records(value: Any, options: ReadOptions) -> list[Record]:
    """Return the records in any JSON value, which may be none."""
    if is_drawing(value):
        return [{"drawing": value}]
    if isinstance(value, list):
        found = [_records(each, options) for each in value if isinstance(each, dict | list)]
        if not any(found):
            return []
        # Beside good ones, an item without strokes becomes an empty record, and so a bad row.
        return [record for records in found for record in records or [{}]]
    if not isinstance(value, dict):
        return []
    if value.keys() >= {"columns", "data"}:  # pandas's orient="split"
        names = list(map(str, value["columns"]))
        return _records([dict(zip(names, row, strict=False)) for row in value["data"]], options)
    roles = find_roles(list(value), options)
    if not has_strokes(roles):
        return _unwrap(value, options)
    of_points = "drawing" not in roles
    strokes = list(value.values())[roles["x" if of_points else "drawing"]]
    return _rows_of_table(value, strokes) if _is_a_column(strokes, of_points) else [value]


def _is_a_column(strokes: Any, of_points: bool) -> bool:
    """Whether the value holds many rows' strokes or x, rather than one row's."""
    if is_drawing(strokes) or not isinstance(strokes, dict | list):
        return False
    first = next(iter(strokes.values() if isinstance(strokes, dict) else strokes), None)
    return is_drawing(first) or isinstance(first, str) or (of_points and first is not None)


def _rows_of_table(table: Record, strokes: Any) -> list[Record]:
    """Return the rows of a table with a list or an object for each column, as pandas writes it."""
    columns = {
        name: dict(enumerate(cells)) if isinstance(cells, list) else cells
        for name, cells in table.items()
    }
    rows = strokes if isinstance(strokes, dict) else range(len(strokes))
    return [
        {
            name: cells.get(row) if isinstance(cells, dict) else cells
            for name, cells in columns.items()
        }
        for row in rows
    ]


def _unwrap(wrapper: Record, options: ReadOptions) -> list[Record]:
    """Return the records under one key of an object, or the one record under each of its keys.

    They inherit a label and a writer from beside them. A single record inherits any column.
    """
    by_key = {key: _records(inner, options) for key, inner in wrapper.items()}
    by_key = {key: records for key, records in by_key.items() if records}
    if len(by_key) > 1 and not all(isinstance(wrapper[key], dict) for key in by_key):
        raise _SeveralLists(listed(list(by_key)))
    records = [record for records in by_key.values() for record in records]
    names = list(wrapper)
    inherited = {
        names[index]: wrapper[names[index]]
        for role, index in find_roles(names, options).items()
        if (len(records) == 1 or role in ("label", "writer")) and names[index] not in by_key
    }
    return [inherited | record for record in records]
