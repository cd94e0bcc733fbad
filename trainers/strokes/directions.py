"""The `directions` encoding: small maps of which way the pen moved, and when.

Planes 0-3 hold ink at 0, 45, 90 and 135 degrees. Planes 4 and 5 mark where strokes start and end.
Planes 6 and 7 hold early and late ink.
"""

import math

import numpy as np

from trainers.strokes.jit import inline, kernel
from trainers.strokes.pixels import set_pixel

STARTS, ENDS, EARLY, LATE = 4, 5, 6, 7
SAMPLES_PER_CELL = 1.5
FULL = 4.0  # A cell is white once it holds this many cell-widths of ink.


@kernel
def draw_directions(
    xs: np.ndarray,
    ys: np.ndarray,
    strokes: np.ndarray,
    drawings: np.ndarray,
    size: int,
    out: np.ndarray,
) -> None:
    """Draw into `out`, which has a row of size * size * 8 values for each drawing."""
    maps = np.empty((size + 1, (size + 1) * 8), np.float32)  # The spare cell saves edge checks.
    scale = size - 1.0

    for d in range(len(out)):
        maps[:] = 0
        total = 1e-6  # the length of all ink
        drawn = 0.0
        for stroke in range(drawings[d], drawings[d + 1]):
            for i in range(strokes[stroke] + 1, strokes[stroke + 1]):
                dx, dy = (xs[i] - xs[i - 1]) * scale, (ys[i] - ys[i - 1]) * scale
                total += math.sqrt(dx * dx + dy * dy)

        for stroke in range(drawings[d], drawings[d + 1]):
            first, last = strokes[stroke], strokes[stroke + 1] - 1
            _spread(maps, xs[first] * scale, ys[first] * scale, STARTS, 1.0)
            _spread(maps, xs[last] * scale, ys[last] * scale, ENDS, 1.0)
            for i in range(first, last):
                x, y = xs[i] * scale, ys[i] * scale
                dx, dy = xs[i + 1] * scale - x, ys[i + 1] * scale - y
                length = math.sqrt(dx * dx + dy * dy)
                # The angle in steps of 45 degrees. Its ink is shared by the two nearest planes.
                turn = math.atan2(dy, dx) * (4 / math.pi) + 8.0
                plane = int(turn)
                blend = turn - int(turn)
                samples = int(length * SAMPLES_PER_CELL) + 1
                ink = length / samples
                for sample in range(samples):
                    along = (sample + 0.5) / samples
                    px, py = x + dx * along, y + dy * along
                    late = (drawn + length * along) / total
                    _spread(maps, px, py, plane & 3, ink * (1.0 - blend))
                    _spread(maps, px, py, (plane + 1) & 3, ink * blend)
                    _spread(maps, px, py, EARLY, ink * (1.0 - late))
                    _spread(maps, px, py, LATE, ink * late)
                drawn += length

        for row in range(size):
            for at in range(size * 8):
                level = np.sqrt(min(maps[row, at] * np.float32(1 / FULL), np.float32(1)))
                set_pixel(
                    out, d, row * size * 8 + at, np.uint8(level * np.float32(255) + np.float32(0.5))
                )


@inline
def _spread(maps: np.ndarray, x: float, y: float, plane: int, ink: float) -> None:
    """Share ink among the four nearest cells."""
    right, down = x - int(x), y - int(y)
    row, below = np.uint64(int(y)), np.uint64(int(y) + 1)
    at, beside = np.uint64(int(x) * 8 + plane), np.uint64(int(x) * 8 + 8 + plane)
    maps[row, at] += ink * (1 - right) * (1 - down)
    maps[row, beside] += ink * right * (1 - down)
    maps[below, at] += ink * (1 - right) * down
    maps[below, beside] += ink * right * down
