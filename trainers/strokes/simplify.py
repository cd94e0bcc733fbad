"""Google's simplification of raw strokes.

Shift to the origin, scale the longer side to 255, resample at 1 px, then drop points by
Ramer-Douglas-Peucker with a tolerance of 2 px.
"""

import math

import numpy as np

from trainers.strokes.jit import kernel
from trainers.strokes.packed import write_count

TOLERANCE = 2.0
# Far longer scribbles than people draw are resampled more coarsely, which bounds time and size.
MAX_SAMPLES = 30_000


@kernel
def simplify(xs: np.ndarray, ys: np.ndarray, ends: np.ndarray, out: np.ndarray, at: int) -> int:
    """Pack the simplified drawing into `out` from `at`, and return where it ends.

    Stroke s is the points from `ends[s - 1]` up to `ends[s]`. `xs` and `ys` are overwritten.
    `out` needs room for MAX_SAMPLES points, and two more for each stroke.
    """
    left, top = xs.min(), ys.min()
    side = max(xs.max() - left, ys.max() - top, 1e-9)
    for i in range(len(xs)):
        xs[i] = (xs[i] - left) / side * 255.0
        ys[i] = (ys[i] - top) / side * 255.0

    ink = 0.0
    start = 0
    for end in ends:
        for i in range(start + 1, end):
            ink += math.hypot(xs[i] - xs[i - 1], ys[i] - ys[i - 1])
        start = end
    spacing = max(1.0, ink / MAX_SAMPLES)
    points = np.empty((int(ink / spacing) + 3, 2))

    write_count(out, at, len(ends))
    at += 2
    start = 0
    for end in ends:
        count = _resample(xs[start:end], ys[start:end], spacing, points)
        count = _drop_needless_points(points[:count])
        write_count(out, at, count)
        for i in range(count):
            out[at + 2 + i] = int(points[i, 0] + 0.5)
            out[at + 2 + count + i] = int(points[i, 1] + 0.5)
        at = at + 2 + 2 * count
        start = end
    return at


@kernel
def _resample(xs: np.ndarray, ys: np.ndarray, spacing: float, points: np.ndarray) -> int:
    """Fill `points` at even steps along the stroke, add its last, and return their number.

    A dot gives two points, as in Google's data.
    """
    points[0, 0], points[0, 1] = xs[0], ys[0]
    count = 1
    ahead = spacing  # how far along the current line the next sample lies
    for i in range(1, len(xs)):
        dx, dy = xs[i] - xs[i - 1], ys[i] - ys[i - 1]
        length = math.hypot(dx, dy)
        while ahead <= length:
            points[count, 0] = xs[i - 1] + dx * ahead / length
            points[count, 1] = ys[i - 1] + dy * ahead / length
            count += 1
            ahead += spacing
        ahead -= length
    points[count, 0], points[count, 1] = xs[-1], ys[-1]
    return count + 1


@kernel
def _drop_needless_points(points: np.ndarray) -> int:
    """Ramer-Douglas-Peucker, without recursion. Returns how many points stay, at the front."""
    pending = np.empty(len(points), np.int64)  # ends of the stretches still to examine
    pending[0] = len(points) - 1
    depth = 1
    first = 0
    kept = 1
    while depth:
        last = pending[depth - 1]
        x, y = points[first, 0], points[first, 1]
        dx, dy = points[last, 0] - x, points[last, 1] - y
        chord = dx * dx + dy * dy
        farthest = -1
        distance = TOLERANCE**2
        for i in range(first + 1, last):
            px, py = points[i, 0] - x, points[i, 1] - y
            # Google measures to the whole line, not the segment, which drops small backtracks.
            squared = (px * dy - py * dx) ** 2 / chord if chord > 1e-12 else px * px + py * py
            if squared > distance:
                farthest = i
                distance = squared
        if farthest >= 0:
            pending[depth] = farthest
            depth += 1
        else:
            points[kept, 0], points[kept, 1] = points[last, 0], points[last, 1]
            depth -= 1
            first = last
            kept += 1
    return kept
