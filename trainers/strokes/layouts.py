"""Drawings that hold objects, as web canvases save them. The parser takes only lists."""

import ast
import json
from typing import Any

_AXES = ("x", "y")
_POINT_LISTS = ("points", "paths")  # signature_pad's key, and react-sketch-canvas's


def as_axes(drawing: Any) -> list[list[Any]]:
    """Return [[xs, ys], ...], from any of these. Times and all else are left out.

        [[{x, y}, ...], ...]      [{points: [{x, y}, ...]}, ...]      [{points: [[x, y], ...]}, ...]
        [{x: xs, y: ys}, ...]     {x: [xs, ...], y: [ys, ...]}        [{paths: [{x, y}, ...]}, ...]

    Raises ValueError for any other.
    """
    try:
        if isinstance(drawing, dict):
            return [list(pair) for pair in zip(*_x_and_y(drawing), strict=True)]
        return [_stroke(stroke) for stroke in drawing if not _is_an_eraser(stroke)]
    except (KeyError, IndexError, TypeError) as error:
        raise ValueError("unknown layout") from error


def without_objects(text: str, as_points: bool = False) -> str | None:
    """Return a drawing's text as the parser takes it.

    Returns "" if its layout is unknown, and None if it is neither JSON nor a Python literal, which
    pandas writes.
    """
    try:
        drawing = ast.literal_eval(text) if "{'" in text else json.loads(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    try:
        strokes = as_axes(drawing)
        if as_points:
            strokes = [list(zip(xs, ys, strict=True)) for xs, ys in strokes]
        return json.dumps(strokes)
    except (ValueError, TypeError):
        return ""


def is_drawing(value: Any) -> bool:
    """Whether the first point is where the parser or `as_axes` expects it."""
    if isinstance(value, dict):
        return _depth_of_x(value) == 2
    stroke = next(filter(None, value), None) if isinstance(value, list) else None
    if isinstance(stroke, dict):
        return _depth_of_x(stroke) == 1 or _point_list(stroke) is not None
    first = stroke[0] if isinstance(stroke, list) else None
    return _depth(first) == 1 or _depth_of_x(first) == 0


def _is_an_eraser(stroke: Any) -> bool:
    return isinstance(stroke, dict) and stroke.get("drawMode") is False


def _stroke(stroke: Any) -> list[Any]:
    """Return [xs, ys]."""
    if isinstance(stroke, dict):
        points = _point_list(stroke)
        if points is None:
            return _x_and_y(stroke)
    elif all(isinstance(point, dict) for point in stroke):
        points = stroke
    else:
        raise TypeError("a bare list of lists may be either points or axes")
    pairs = [_x_and_y(point) if isinstance(point, dict) else point for point in points]
    return [[pair[0] for pair in pairs], [pair[1] for pair in pairs]]


def _point_list(stroke: dict[str, Any]) -> list[Any] | None:
    """Return the list of points under a key of the stroke, if there is one."""
    for key in _POINT_LISTS:
        points = stroke.get(key)
        # A record may keep whole strokes under the same key.
        if isinstance(points, list) and not (key == "paths" and is_drawing(points)):
            return points
    return None


def _x_and_y(value: Any) -> list[Any]:
    return [value[axis] if axis in value else value[axis.upper()] for axis in _AXES]


def _depth_of_x(value: Any) -> int:
    """Return the `_depth` of an object's x. It is negative unless the object has x and y."""
    if not (isinstance(value, dict) and all(a in value or a.upper() in value for a in _AXES)):
        return -1
    x, _ = _x_and_y(value)
    return _depth(x)


def _depth(value: Any) -> int:
    """Return how many lists lie around a first number. It is negative if there is none."""
    if isinstance(value, list) and value:
        inner = _depth(value[0])
        return inner + 1 if inner >= 0 else -1
    return 0 if isinstance(value, int | float) else -1
