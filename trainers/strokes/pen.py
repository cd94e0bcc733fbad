"""The `pen` encoding: small maps of what the pen did at each place.

It tells a small model what a deep one would have to work out from pixels: corners, curves, loops
and the order of things.
"""

import math

import numpy as np

from trainers.strokes.jit import inline, kernel
from trainers.strokes.pixels import set_pixel
from trainers.strokes.simd import add_scaled16

PLANES = 16  # The first four hold ink at 0, 45, 90 and 135 degrees.
EARLY, LATE = 4, 5  # ink by when it was drawn
LEFTWARD, UPWARD = 6, 7  # ink by which way the pen moved
FIRST, CLOSED, SHORT = 8, 9, 10  # ink of the first stroke, of loops, and of short strokes
LIFTED = 11  # the pen's way through the air between strokes
STARTS, ENDS = 12, 13  # of strokes
CORNERS, BENDS = 14, 15  # sharp and gentle turns
SAMPLES_PER_CELL = 1.2
FULL = 4.0  # A cell is white once it holds this many cell-widths of ink.
f32 = np.float32


@kernel
def draw_pen(
    xs: np.ndarray,
    ys: np.ndarray,
    strokes: np.ndarray,
    drawings: np.ndarray,
    size: int,
    out: np.ndarray,
) -> None:
    """Draw into `out`, which has a row of size * size * PLANES values for each drawing."""
    pitch = (size + 1) * PLANES  # The spare row and column save edge checks.
    maps = np.empty((size + 1) * pitch, f32)
    ink = np.empty(PLANES, f32)
    xs, ys = fill_the_square(xs, ys, strokes, drawings, size - 1)
    lengths = np.zeros(len(xs), f32)  # of the line that ends at each point
    for i in range(1, len(xs)):
        lengths[i] = np.sqrt((xs[i] - xs[i - 1]) ** 2 + (ys[i] - ys[i - 1]) ** 2)
    lengths[strokes[:-1]] = 0

    for d in range(len(out)):
        maps[:] = 0
        total = lengths[strokes[drawings[d]] : strokes[drawings[d + 1]]].sum() + 1e-6
        drawn = 0.0
        for stroke in range(drawings[d], drawings[d + 1]):
            first, last = strokes[stroke], strokes[stroke + 1] - 1
            length = lengths[first : last + 1].sum() + 1e-6
            gap = math.sqrt((xs[last] - xs[first]) ** 2 + (ys[last] - ys[first]) ** 2)
            _mark(maps, pitch, xs[first], ys[first], STARTS, 1.5)
            _mark(maps, pitch, xs[last], ys[last], ENDS, 1.5)
            ink[:] = 0
            if stroke > drawings[d]:
                ink[LIFTED] = 0.3
                _line(maps, pitch, xs[first - 1], ys[first - 1], xs[first], ys[first], ink)
            for i in range(first + 1, last + 1):
                if not lengths[i]:
                    continue
                dx, dy = (xs[i] - xs[i - 1]) / lengths[i], (ys[i] - ys[i - 1]) / lengths[i]
                level, slant = dx * dx - dy * dy, 2 * dx * dy  # cos and sin of twice the angle
                ink[0], ink[1] = max(level, 0) ** 2, max(slant, 0) ** 2
                ink[2], ink[3] = min(level, 0) ** 2, min(slant, 0) ** 2
                late = (drawn + lengths[i] / 2) / total
                ink[EARLY], ink[LATE] = (1 - late) ** 2, late**2
                ink[LEFTWARD], ink[UPWARD] = max(-dx, 0), max(-dy, 0)
                ink[FIRST] = stroke == drawings[d]
                ink[LIFTED] = 0
                ink[CLOSED] = max(1 - 5 * gap / length, 0)
                ink[SHORT] = max(1 - length / (0.6 * size), 0)
                _line(maps, pitch, xs[i - 1], ys[i - 1], xs[i], ys[i], ink)
                drawn += lengths[i]
                if i < last and lengths[i + 1]:
                    ahead = dx * (xs[i + 1] - xs[i]) + dy * (ys[i + 1] - ys[i])
                    turn = max(1 - ahead / lengths[i + 1], 0)  # 1 at a right angle
                    _mark(maps, pitch, xs[i], ys[i], CORNERS, turn * turn)
                    _mark(maps, pitch, xs[i], ys[i], BENDS, 2 * math.sqrt(turn) * max(1 - turn, 0))

        for row in range(size):
            for at in range(size * PLANES):
                level = np.sqrt(min(maps[np.uint64(row * pitch + at)] * f32(1 / FULL), f32(1)))
                set_pixel(out, d, row * size * PLANES + at, np.uint8(level * f32(255) + f32(0.5)))


@kernel
def fill_the_square(
    xs: np.ndarray, ys: np.ndarray, strokes: np.ndarray, drawings: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray]:
    """Stretch the shorter side part of the way: thin drawings get more cells, and stay thin."""
    new_xs, new_ys = np.empty_like(xs), np.empty_like(ys)
    for d in range(len(drawings) - 1):
        start, stop = strokes[drawings[d]], strokes[drawings[d + 1]]
        for old, new in ((xs, new_xs), (ys, new_ys)):
            low, high = old[start:stop].min(), old[start:stop].max()
            middle = (low + high) / 2
            gain = 1 / math.sqrt(max(high - low, 0.1))
            for i in range(start, stop):
                new[i] = min(max(middle + (old[i] - middle) * gain, 0.0), 1.0) * side
    return new_xs, new_ys


@inline
def _line(
    maps: np.ndarray, pitch: int, x: float, y: float, to_x: float, to_y: float, ink: np.ndarray
) -> None:
    """Add `ink`, which has a value for each plane, to the cells along a line."""
    dx, dy = to_x - x, to_y - y
    length = np.sqrt(dx * dx + dy * dy)
    samples = int(length * f32(SAMPLES_PER_CELL)) + 1
    share = length / f32(samples)
    for sample in range(samples):
        along = (f32(sample) + f32(0.5)) / f32(samples)
        for at, weight in _nearest_cells(pitch, x + dx * along, y + dy * along):
            add_scaled16(maps, at, ink, weight * share)


@inline
def _mark(maps: np.ndarray, pitch: int, x: float, y: float, plane: int, ink: float) -> None:
    """Add ink to one plane, around a point."""
    for at, weight in _nearest_cells(pitch, x, y):
        maps[np.uint64(at + plane)] += weight * ink


@inline
def _nearest_cells(pitch: int, x: float, y: float) -> tuple[tuple[int, f32], ...]:
    """Return where the four cells around a point are, and the share of each."""
    right, down = f32(x) - f32(int(x)), f32(y) - f32(int(y))
    left, up = f32(1) - right, f32(1) - down
    at = int(y) * pitch + int(x) * PLANES
    return (
        (at, left * up),
        (at + PLANES, right * up),
        (at + pitch, left * down),
        (at + pitch + PLANES, right * down),
    )
