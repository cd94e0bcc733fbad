"""The `directions` encoding: small maps of which way the pen moved, and when.

Planes 0-3 hold ink at 0, 45, 90 and 135 degrees. Planes 4 and 5 mark where strokes start and end.
Planes 6 and 7 hold early and late ink.
"""

import math

import numpy as np

from trainers.strokes.jit import inline, kernel

STARTS, ENDS, EARLY, LATE = 4, 5, 6, 7
SAMPLES_PER_CELL = 1.5
FULL = 4.0  # A cell is white once it holds this many cell-widths of ink.


@kernel
def draw_directions(
    xy: np.ndarray, strokes: np.ndarray, drawings: np.ndarray, white: float, out: np.ndarray
) -> None:
    """Draw into `out`, of shape (drawings, size, size * 8), on a scale from 0 to `white`."""
    size = out.shape[1]
    maps = np.empty((size + 1, (size + 1) * 8), np.float32)  # The spare cell saves edge checks.
    scale, unit = size - 1.0, np.float32(white / 255)

    for d in range(len(out)):
        maps[:] = 0
        total, drawn = 1e-6, 0.0
        for stroke in range(drawings[d], drawings[d + 1]):
            for i in range(strokes[stroke] + 1, strokes[stroke + 1]):
                dx, dy = (xy[i, 0] - xy[i - 1, 0]) * scale, (xy[i, 1] - xy[i - 1, 1]) * scale
                total += math.sqrt(dx * dx + dy * dy)

        for stroke in range(drawings[d], drawings[d + 1]):
            first, last = strokes[stroke], strokes[stroke + 1] - 1
            _spread(maps, xy[first, 0] * scale, xy[first, 1] * scale, STARTS, 1.0)
            _spread(maps, xy[last, 0] * scale, xy[last, 1] * scale, ENDS, 1.0)
            for i in range(first, last):
                x, y = xy[i, 0] * scale, xy[i, 1] * scale
                dx, dy = xy[i + 1, 0] * scale - x, xy[i + 1, 1] * scale - y
                length = math.sqrt(dx * dx + dy * dy)
                turn = math.atan2(dy, dx) * (4 / math.pi) + 8.0
                plane, blend = int(turn), turn - int(turn)
                samples = int(length * SAMPLES_PER_CELL) + 1
                ink = length / samples
                for sample in range(samples):
                    along = (sample + 0.5) / samples
                    px, py, late = x + dx * along, y + dy * along, (drawn + length * along) / total
                    _spread(maps, px, py, plane & 3, ink * (1.0 - blend))
                    _spread(maps, px, py, (plane + 1) & 3, ink * blend)
                    _spread(maps, px, py, EARLY, ink * (1.0 - late))
                    _spread(maps, px, py, LATE, ink * late)
                drawn += length

        for row in range(size):
            for at in range(size * 8):
                level = np.sqrt(min(maps[row, at] * np.float32(1 / FULL), np.float32(1)))
                out[d, row, at] = np.floor(level * np.float32(255) + np.float32(0.5)) * unit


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
