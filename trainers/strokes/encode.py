"""The one encoder that serves training, evaluation, prediction and the dashboard."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from trainers.strokes.directions import draw_directions
from trainers.strokes.grey import BY_PROGRESS, BY_STROKE, EVENLY, draw_grey
from trainers.strokes.jit import kernel
from trainers.strokes.own import draw_own
from trainers.strokes.packed import Packed
from trainers.strokes.pen import draw_pen
from trainers.strokes.place import Distortion, Points, as_drawn, place, sizes
from trainers.strokes.sequence import draw_points
from trainers.strokes.settings import Encoding
from trainers.strokes.size import size_levels
from trainers.strokes.summary import draw_summaries

Inputs = Any  # an array with a row for each drawing, or with several views a tuple of them


def encode(
    drawings: Packed,
    encoding: Encoding,
    dtype: DTypeLike = np.float32,
    distortion: Distortion | None = None,
) -> Inputs:
    """Return the model's input for the drawings, after any random distortion.

    As uint8 it holds levels from 0 to 255, and as float32 what `Encoding.to_floats` makes of them.
    """
    if np.dtype(dtype) not in (np.float32, np.uint8):
        raise ValueError(f"dtype must be float32 or uint8, not {np.dtype(dtype)}")
    if encoding.keep_size:
        return _encode_with_sizes(drawings, encoding, dtype, distortion)
    if encoding.is_own:
        drawn = draw_own(as_drawn(drawings, distortion), encoding)
        return drawn if np.dtype(dtype) == np.uint8 else drawn.astype(np.float32, copy=False)
    if encoding.name == "kaggle":
        from trainers.strokes.kaggle import draw_kaggle  # Only this one needs OpenCV.

        levels = draw_kaggle(as_drawn(drawings, distortion), encoding.size)
        if np.dtype(dtype) == np.uint8:
            return levels
        return encoding.to_floats(levels.astype(np.float32))
    points = place(drawings, distortion)
    if len(encoding.views) > 1:
        return tuple(_draw(points, view, dtype) for view in encoding.views)
    return _draw(points, encoding, dtype)


def _encode_with_sizes(
    drawings: Packed, encoding: Encoding, dtype: DTypeLike, distortion: Distortion | None
) -> Inputs:
    """Add the channels that tell a drawing's size to each of its pixels and points."""
    plain = encoding.model_copy(update={"keep_size": False})
    drawn = encode(drawings, plain, np.uint8, distortion)
    levels = size_levels(sizes(drawings, distortion))

    def with_sizes(view: np.ndarray) -> np.ndarray:
        places = tuple(range(1, view.ndim - 1))
        channels = np.broadcast_to(np.expand_dims(levels, places), (*view.shape[:-1], 3))
        view = np.concatenate([view, channels], axis=-1)
        return view if np.dtype(dtype) == np.uint8 else encoding.to_floats(view.astype(np.float32))

    return tuple(map(with_sizes, drawn)) if isinstance(drawn, tuple) else with_sizes(drawn)


def _draw(points: Points, encoding: Encoding, dtype: DTypeLike) -> np.ndarray:
    count = len(points.drawings) - 1
    size = encoding.size
    if encoding.name == "order":
        planes = _empty((3, count, size * size), dtype)
        for shading, plane in zip((EVENLY, BY_STROKE, BY_PROGRESS), planes, strict=True):
            draw_grey(*points, size, encoding.line_width, shading, plane)
        pixels = _empty((count, *encoding.shape), dtype)
        _interleave(*planes.reshape(3, -1), pixels.reshape(-1))
        return pixels

    out = _empty((count, math.prod(encoding.shape)), dtype)
    if encoding.name == "grey":
        draw_grey(*points, size, encoding.line_width, BY_STROKE, out)
    elif encoding.name == "directions":
        draw_directions(*points, size, out)
    elif encoding.name == "pen":
        draw_pen(*points, size, out)
    elif encoding.name == "strokes":
        draw_summaries(*points, out)
    else:
        draw_points(*points, encoding.points, out)
    return out.reshape(count, *encoding.shape)


@kernel
def _interleave(first: np.ndarray, second: np.ndarray, third: np.ndarray, out: np.ndarray) -> None:
    """Make three planes the channels of `out`. `np.stack` would take as long as drawing them."""
    for at in range(len(first)):
        out[np.uint64(3 * at)] = first[np.uint64(at)]
        out[np.uint64(3 * at + 1)] = second[np.uint64(at)]
        out[np.uint64(3 * at + 2)] = third[np.uint64(at)]


def _empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return an uninitialised array from Arrow's allocator, which reuses large blocks.

    NumPy's would have the operating system clear new pages for every batch.
    """
    buffer = pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(buffer, dtype).reshape(shape)
