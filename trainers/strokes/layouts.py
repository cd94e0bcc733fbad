"""Drawings that hold objects, as web canvases save them. The parser takes only lists."""

import ast
import json
from typing import Any

_SIDES = ("x", "y")


def as_axes(drawing: Any) -> list[list[Any]]:
    """[[xs, ys], ...], from any of these. Times and all else are left out.

        [[{x, y}, ...], ...]      [{points: [{x, y}, ...]}, ...]      [{points: [[x, y], ...]}, ...]
        [{x: xs, y: ys}, ...]     {x: [xs, ...], y: [ys, ...]}

    Raises ValueError for any other.
    """
    try:
        if isinstance(drawing, dict):
            return [list(pair) for pair in zip(*_sides(drawing), strict=True)]
        return [_stroke(stroke) for stroke in drawing]
    except (KeyError, IndexError, TypeError) as error:
        raise ValueError("unknown layout") from error


def without_objects(text: str, as_points: bool = False) -> str | None:
    """A drawing's text as the parser takes it. That is "" if its layout is unknown, and None if it
    is neither JSON nor a Python literal, which pandas writes."""
    try:
        drawing = ast.literal_eval(text) if "{'" in text else json.loads(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    try:
        axes = as_axes(drawing)
        return json.dumps([list(zip(*s, strict=True)) for s in axes] if as_points else axes)
    except (ValueError, TypeError):
        return ""


def is_drawing(value: Any) -> bool:
    """By its first point, in a layout of the parser's or of `as_axes`."""
    if isinstance(value, dict):
        return _has_sides(value) and _depth(_sides(value)[0]) == 2
    stroke = next(filter(None, value), None) if isinstance(value, list) else None
    if isinstance(stroke, dict):
        is_axes = _has_sides(stroke) and _depth(_sides(stroke)[0]) == 1
        return is_axes or isinstance(stroke.get("points"), list)
    first = stroke[0] if isinstance(stroke, list) else None
    return _depth(first) == 1 or (_has_sides(first) and _depth(_sides(first)[0]) == 0)


def _stroke(stroke: Any) -> list[Any]:
    if isinstance(stroke, dict) and "points" not in stroke:
        return _sides(stroke)
    given = stroke["points"] if isinstance(stroke, dict) else stroke
    if not isinstance(stroke, dict) and not all(isinstance(point, dict) for point in given):
        raise KeyError("x")
    points = [_sides(point) if isinstance(point, dict) else point for point in given]
    return [[point[axis] for point in points] for axis in (0, 1)]


def _has_sides(value: Any) -> bool:
    return isinstance(value, dict) and all(s in value or s.upper() in value for s in _SIDES)


def _sides(value: Any) -> list[Any]:
    return [value[side] if side in value else value[side.upper()] for side in _SIDES]


def _depth(value: Any) -> int:
    """How many lists lie around a first number. Negative if there is none."""
    if isinstance(value, list) and value:
        return depth + 1 if (depth := _depth(value[0])) >= 0 else -1
    return 0 if isinstance(value, int | float) else -1
