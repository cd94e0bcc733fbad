"""Generated scribbles that are none of the classes. A model learns from them what to reject.

Training on such outliers follows Hendrycks and others, "Deep anomaly detection with outlier
exposure" (2019).
"""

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
_ROOM = 2 + 6 * MOST_STROKES + 2 * MAX_SAMPLES  # bytes that `simplify` may need
_KEY = 10  # sets these random numbers apart from those of the augmentation


def with_junk(
    drawings: Packed, labels: np.ndarray, chance: float, key: np.uint64, rows: np.ndarray
) -> tuple[Packed, np.ndarray]:
    """Return the drawings and labels, each replaced by a scribble with that chance.

    What happens to a drawing depends only on `key` and its entry in `rows`. A scribble is as large
    as the drawing that it replaces.
    """
    data, offsets, is_junk = _replace(drawings.data, drawings.offsets, chance, key, rows)
    scales = np.ones(len(labels), np.float32) if drawings.scales is None else drawings.scales
    scales = np.where(is_junk, scales * longer_sides(drawings.data, drawings.offsets) / 255, scales)
    return Packed(data, offsets, scales), np.where(is_junk, np.int32(JUNK), labels)


@kernel
def _replace(
    data: np.ndarray, offsets: np.ndarray, chance: float, batch_key: np.uint64, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    out = np.empty(len(data) + 2 * _ROOM, np.uint8)
    out_offsets = np.zeros(len(rows) + 1, np.int64)
    is_junk = np.zeros(len(rows), np.bool_)
    for d in range(len(rows)):
        key = mix(mix(batch_key, rows[d]), _KEY)
        at = out_offsets[d]
        size = offsets[d + 1] - offsets[d]
        if at + size + _ROOM > len(out):
            out = np.concatenate((out, out))
        is_junk[d] = uniform(key, 0) < 2 * chance - 1
        if is_junk[d]:
            out_offsets[d + 1] = _scribble(mix(key, 1), out, at)
        else:
            out[at : at + size] = data[offsets[d] : offsets[d + 1]]
            out_offsets[d + 1] = at + size
    return out[: out_offsets[-1]], out_offsets, is_junk


@kernel
def _scribble(key: np.uint64, out: np.ndarray, at: int) -> int:
    """Pack one scribble into `out` from `at`, and return where it ends."""
    kind = int(mix(key, 0) % np.uint64(_KINDS))
    strokes = 1 if uniform(key, 1) < 0.2 else int(_between(key, 2, 2, 6))
    if kind == SPECKS:
        strokes = int(_between(key, 2, 2, MOST_STROKES))
    points = np.empty(strokes * MOST_POINTS, np.complex128)
    ends = np.empty(strokes, np.int64)
    count = 0
    for stroke in range(strokes):
        own = mix(mix(key, 3), stroke)
        path = _stroke(kind, own)
        path -= path.mean()
        size = _between(own, 10, 0.02, 0.4) if kind == SPECKS else _between(own, 10, 0.4, 1)
        turn = np.exp(1j * math.pi * uniform(own, 11))
        place = 0.6 * (uniform(own, 12) + 1j * uniform(own, 13))
        points[count : count + len(path)] = place + path * turn * size / np.abs(path).max()
        count += len(path)
        ends[stroke] = count
    return simplify(points[:count].real.copy(), points[:count].imag.copy(), ends, out, at)


@kernel
def _stroke(kind: int, key: np.uint64) -> np.ndarray:
    """Return one stroke's points, in any place and size."""
    fewest, most = ((6, MOST_POINTS), (25, MOST_POINTS), (5, 30), (6, 30), (40, 120), (2, 5))[kind]
    path = np.zeros(int(_between(key, 0, fewest, most)), np.complex128)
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
            step = np.exp(1j * heading)
        elif kind == COIL:
            heading += math.copysign(0.25 + bend, uniform(key, 4)) * (1 + 0.6 * shake.real)
            step = np.exp(1j * heading) * (1 + 0.5 * shake.imag) + drift / 2
        else:
            step = inertia * step + shake
        path[i] = path[i - 1] + step
    return path


@inline
def _between(key: np.uint64, draw: int, low: float, high: float) -> float:
    """Return a number from `low` to `high`, whose logarithm is uniform."""
    return low * (high / low) ** abs(uniform(key, draw))
