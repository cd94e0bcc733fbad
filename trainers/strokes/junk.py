"""Generated scribbles that are none of the classes. A model learns from them what to reject.

Training on such outliers follows Hendrycks and others, "Deep anomaly detection with outlier
exposure" (2019).
"""

import cmath
import math

import numpy as np

from trainers.strokes.jit import inline, kernel
from trainers.strokes.keyed import mix, uniform
from trainers.strokes.packed import Packed
from trainers.strokes.simplify import MAX_SAMPLES, simplify
from trainers.strokes.size import longer_sides

JUNK = -1  # the label of a scribble
MOST_STROKES = 12
MOST_POINTS = 120  # in a stroke
WALK, CURVE, JUMPS, SCRATCH, COIL, SPECKS = range(6)
_KINDS = 6
_POINTS = ((6, MOST_POINTS), (25, MOST_POINTS), (5, 30), (6, 30), (40, MOST_POINTS), (2, 5))
_ROOM = 2 + 6 * MOST_STROKES + 2 * MAX_SAMPLES  # bytes that `simplify` may need
_KEY = 10  # sets these random numbers apart from those of the augmentation


def with_junk(
    drawings: Packed, labels: np.ndarray, chance: float, key: np.uint64, rows: np.ndarray
) -> tuple[Packed, np.ndarray]:
    """Return the drawings and labels, each replaced by a scribble with that chance.

    What happens to a drawing depends only on `key` and its entry in `rows`. A scribble is as large
    as the drawing that it replaces.
    """
    is_junk = _choose(chance, key, rows)
    data, offsets = _replace(drawings.data, drawings.offsets, is_junk, key, rows)
    scales = np.ones(len(labels), np.float32) if drawings.scales is None else drawings.scales
    scales = np.where(is_junk, scales * longer_sides(drawings.data, drawings.offsets) / 255, scales)
    return Packed(data, offsets, scales), np.where(is_junk, np.int32(JUNK), labels)


@kernel
def _choose(chance: float, batch_key: np.uint64, rows: np.ndarray) -> np.ndarray:
    is_junk = np.empty(len(rows), np.bool_)
    for d in range(len(rows)):
        is_junk[d] = uniform(mix(mix(batch_key, rows[d]), _KEY), 0) < 2 * chance - 1
    return is_junk


@kernel
def _replace(
    data: np.ndarray,
    offsets: np.ndarray,
    is_junk: np.ndarray,
    batch_key: np.uint64,
    rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    out = np.empty(len(data) + np.count_nonzero(is_junk) * _ROOM, np.uint8)
    out_offsets = np.zeros(len(rows) + 1, np.int64)
    at = 0
    for d in range(len(rows)):
        if is_junk[d]:
            at = _scribble(mix(mix(mix(batch_key, rows[d]), _KEY), 1), out, at)
        else:
            for i in range(offsets[d], offsets[d + 1]):
                out[at] = data[i]
                at += 1
        out_offsets[d + 1] = at
    return out[:at], out_offsets


@kernel
def _scribble(key: np.uint64, out: np.ndarray, at: int) -> int:
    """Pack one scribble into `out` from `at`, and return where it ends."""
    kind = int(mix(key, 0) % np.uint64(_KINDS))
    strokes = 1 if uniform(key, 1) < 0.2 else int(_between(key, 2, 2, 6))
    if kind == SPECKS:
        strokes = int(_between(key, 2, 2, MOST_STROKES))
    path = np.zeros(MOST_POINTS, np.complex128)
    xs, ys = np.empty(strokes * MOST_POINTS), np.empty(strokes * MOST_POINTS)
    ends = np.empty(strokes, np.int64)
    count = 0
    for stroke in range(strokes):
        own = mix(mix(key, 3), stroke)
        fewest, most = _POINTS[kind]
        points = path[: int(_between(own, 0, fewest, most))]
        _draw_stroke(kind, own, points)
        _place(points, own, 0.02 if kind == SPECKS else 0.4, 0.4 if kind == SPECKS else 1.0)
        for point in points:
            xs[count], ys[count] = point.real, point.imag
            count += 1
        ends[stroke] = count
    return simplify(xs[:count], ys[:count], ends, out, at)


@inline
def _place(path: np.ndarray, key: np.uint64, smallest: float, largest: float) -> None:
    """Give the stroke a random place, direction and radius."""
    centre = 0j
    for point in path:
        centre += point * (1 / len(path))
    radius = 1e-9
    for point in path:
        radius = max(radius, abs(point - centre))
    turn = cmath.rect(_between(key, 10, smallest, largest) / radius, math.pi * uniform(key, 11))
    place = 0.6 * (uniform(key, 12) + 1j * uniform(key, 13))
    for i in range(len(path)):
        path[i] = place + (path[i] - centre) * turn


@inline
def _draw_stroke(kind: int, key: np.uint64, path: np.ndarray) -> None:
    """Fill `path` with one stroke, in any place and size."""
    path[0] = 0
    inertia = abs(uniform(key, 1)) ** 2 * 0.9
    bend = _between(key, 2, 0.15, 0.7)
    drift = _between(key, 3, 0.03, 0.6)
    step = 0j
    heading = curvature = 0.0
    for i in range(1, len(path)):
        shake = uniform(key, 20 + 2 * i) + 1j * uniform(key, 21 + 2 * i)
        if kind == JUMPS:
            step = shake - path[i - 1]
        elif kind == SCRATCH:
            step = (-1) ** i * 1j + drift + drift * shake
        elif kind == CURVE:
            curvature = 0.8 * curvature + bend * shake.real
            heading += curvature
            step = cmath.exp(1j * heading)
        elif kind == COIL:
            heading += math.copysign(0.25 + bend, uniform(key, 4)) * (1 + 0.6 * shake.real)
            step = cmath.exp(1j * heading) * (1 + 0.5 * shake.imag) + drift / 2
        else:
            step = inertia * step + shake
        path[i] = path[i - 1] + step


@inline
def _between(key: np.uint64, draw: int, low: float, high: float) -> float:
    """Return a number from `low` to `high`, whose logarithm is uniform."""
    return low * (high / low) ** abs(uniform(key, draw))
