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


def read_json_document(text: Text, options: ReadOptions) -> list[Record]:
    whole = text.whole()
    try:
        records = [record for value in values_in(whole) for record in _records(value, options)]
    except (ValueError, RecursionError) as error:
        kind = InputError if "[[[" in "".join(whole[:4096].split()) else NotDrawings
        raise kind(f"{text.file} is truncated, or isn't JSON ({error}).") from error
    except LookupError as several:
        raise InputError(
            f"{text.file} has drawings under several keys: {several.args[0]}. Put them into one "
            "list, with a label in each, or into a file each."
        ) from None
    if not records:
        raise NotDrawings(
            f"{text.file} holds no drawings in a layout that Sketchray knows.",
            remedy="If its records have some, name their key with --column drawing=NAME.",
            setting="data.columns.drawing",
        )
    return records


def values_in(text: str) -> Iterator[Any]:
    """JSON values that follow each other."""
    decoder, at = json.JSONDecoder(), 0
    while at < len(text):
        if text[at] in " \t\r\n,":
            at += 1
        else:
            value, at = decoder.raw_decode(text, at)
            yield value


def _records(value: Any, options: ReadOptions) -> list[Record]:
    if is_drawing(value):
        return [{"drawing": value}]
    if isinstance(value, list):
        found = [_records(each, options) for each in value if isinstance(each, dict | list)]
        # Beside good ones, a record without strokes is a bad row.
        return [record for some in found for record in some or [{}]] if any(found) else []
    if not isinstance(value, dict):
        return []
    if value.keys() >= {"columns", "data"}:  # pandas's `split`
        return _records(
            [dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"]],
            options,
        )
    roles = find_roles(list(value), options)
    if has_strokes(roles):
        return _rows(
            value, list(value.values())[roles.get("drawing", roles.get("x", 0))], "x" in roles
        )
    return _unwrapped(value, options)


def _rows(value: Record, strokes: Any, of_points: bool) -> list[Record]:
    """One record, or a table with a list or an object for each column, as pandas writes it."""
    first = (
        next(iter(strokes.values() if isinstance(strokes, dict) else strokes), None)
        if isinstance(strokes, dict | list)
        else None
    )
    if is_drawing(strokes) or not (
        is_drawing(first) or isinstance(first, str) or (of_points and first is not None)
    ):
        return [value]
    columns = {name: dict(enumerate(c)) if isinstance(c, list) else c for name, c in value.items()}
    rows = strokes if isinstance(strokes, dict) else range(len(strokes))
    return [
        {name: c.get(row) if isinstance(c, dict) else c for name, c in columns.items()}
        for row in rows
    ]


def _unwrapped(value: Record, options: ReadOptions) -> list[Record]:
    """What lies under one key inherits a label from beside it. Else each key has one record."""
    found = {key: some for key, inner in value.items() if (some := _records(inner, options))}
    if len(found) > 1 and not all(isinstance(value[key], dict) for key in found):
        raise LookupError(listed(list(found)))
    roles, names = find_roles(list(value), options), list(value)
    is_one = sum(map(len, found.values())) == 1
    beside = {
        names[index]: value[names[index]]
        for role, index in roles.items()
        if (is_one or role in ("label", "writer")) and names[index] not in found
    }
    return [beside | record for some in found.values() for record in some]
