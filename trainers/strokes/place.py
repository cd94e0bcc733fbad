"""From packed drawings to points in the unit square, with or without augmentation."""

import math
from typing import NamedTuple

import numpy as np

from trainers.strokes.jit import kernel
from trainers.strokes.keyed import mix, uniform
from trainers.strokes.packed import Packed, read_count
from trainers.strokes.settings import Augment


class Points(NamedTuple):
    """Drawing d is strokes `drawings[d]:drawings[d + 1]`, and stroke s likewise a span of xy."""

    xy: np.ndarray
    strokes: np.ndarray
    drawings: np.ndarray


def place(drawings: Packed) -> Points:
    """Centre each drawing, and scale its longer side to 1."""
    return augment(drawings, Augment(), np.uint64(0), np.zeros(len(drawings.offsets) - 1, np.int64))


def augment(drawings: Packed, limits: Augment, key: np.uint64, rows: np.ndarray) -> Points:
    """Like `place`, with a random distortion that depends on `key` and the drawing's row alone."""
    points = Points(*_unpack(*drawings))
    angle = math.radians(limits.rotate)
    _distort(*points, key, rows, limits.stretch, limits.shear, angle, limits.shrink, limits.flip)
    return points


@kernel
def _unpack(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    drawings = np.zeros(len(offsets), np.int64)
    for row in range(len(offsets) - 1):
        drawings[row + 1] = drawings[row] + read_count(data, offsets[row])
    strokes = np.zeros(drawings[-1] + 1, np.int64)
    xy = np.empty(((offsets[-1] - offsets[0]) // 2, 2), np.float32)
    for row in range(len(offsets) - 1):
        at = offsets[row] + 2
        for stroke in range(drawings[row], drawings[row + 1]):
            count, first = read_count(data, at), strokes[stroke]
            for i in range(count):
                xy[np.uint64(first + i), 0] = data[np.uint64(at + 2 + i)]
                xy[np.uint64(first + i), 1] = data[np.uint64(at + 2 + count + i)]
            strokes[stroke + 1] = first + count
            at += 2 + 2 * count
    return xy[: strokes[-1]], strokes, drawings


@kernel
def _distort(
    xy: np.ndarray,
    strokes: np.ndarray,
    drawings: np.ndarray,
    batch_key: np.uint64,
    rows: np.ndarray,
    stretch: float,
    shear: float,
    angle: float,
    shrink: float,
    flip: float,
) -> None:
    for d in range(len(drawings) - 1):
        key = mix(batch_key, rows[d])
        wide = math.exp(stretch * uniform(key, 0))
        if uniform(key, 1) < 2 * flip - 1:
            wide = -wide
        slant, turn = shear * uniform(key, 2), angle * uniform(key, 3)
        cos, sin = math.cos(turn), math.sin(turn)

        points = xy[strokes[drawings[d]] : strokes[drawings[d + 1]]]
        left, top, right, bottom = math.inf, math.inf, -math.inf, -math.inf
        for i in range(len(points)):
            x, y = wide * points[i, 0] + slant * points[i, 1], points[i, 1]
            x, y = cos * x - sin * y, sin * x + cos * y
            points[i, 0], points[i, 1] = x, y
            left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)

        size = 1.0 - shrink * abs(uniform(key, 4))
        scale = size / max(right - left, bottom - top, 0.5)
        x_shift = 0.5 + (1.0 - size) / 2 * uniform(key, 5) - scale * (left + right) / 2
        y_shift = 0.5 + (1.0 - size) / 2 * uniform(key, 6) - scale * (top + bottom) / 2
        for i in range(len(points)):
            # The encoders check no bounds, so rounding must not leave the square.
            points[i, 0] = min(max(points[i, 0] * scale + x_shift, 0.0), 1.0)
            points[i, 1] = min(max(points[i, 1] * scale + y_shift, 0.0), 1.0)
