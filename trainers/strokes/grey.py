"""The `grey` encoding: anti-aliased lines, each stroke darker than the one before."""

import math

import numpy as np

from trainers.strokes.jit import inline, kernel

ONE = 1 << 16  # Positions across a line are fixed-point numbers.


@kernel
def draw_grey(
    xy: np.ndarray,
    strokes: np.ndarray,
    drawings: np.ndarray,
    line_width: float,
    white: float,
    out: np.ndarray,
) -> None:
    """Draw into `out`, of shape (drawings, size, size), on a scale from 0 to `white`."""
    size = out.shape[1]
    # Square caps and slanted edges spill over the picture. A border saves checking each pixel.
    border = int(line_width) + 3
    pitch = size + 2 * border
    canvas = np.empty(pitch * pitch, np.uint8)
    scale, shift = size - line_width, border + line_width / 2
    unit = np.float32(white / 255)

    for d in range(len(out)):
        canvas[:] = 0
        for stroke in range(drawings[d], drawings[d + 1]):
            shade = 255 - 13 * min(stroke - drawings[d], 10)
            first, last = strokes[stroke], strokes[stroke + 1] - 1
            for i in range(first, max(last, first + 1)):  # One point is a line of no length.
                j = min(i + 1, last)
                x0, y0 = xy[i, 0] * scale + shift, xy[i, 1] * scale + shift
                x1, y1 = xy[j, 0] * scale + shift, xy[j, 1] * scale + shift
                if abs(x1 - x0) >= abs(y1 - y0):
                    _line(canvas, x0, y0, x1, y1, 1, pitch, line_width / 2, shade)
                else:
                    _line(canvas, y0, x0, y1, x1, pitch, 1, line_width / 2, shade)
        for y in range(size):
            start = (y + border) * pitch + border
            for x in range(size):
                out[d, y, x] = np.float32(canvas[np.uint64(start + x)]) * unit


@inline
def _line(
    canvas: np.ndarray,
    u0: float,
    v0: float,
    u1: float,
    v1: float,
    u_stride: int,
    v_stride: int,
    radius: float,
    shade: int,
) -> None:
    """Walk along the longer axis u. In each column, shade pixels by how much the line covers."""
    slope = (v1 - v0) / (u1 - u0) if abs(u1 - u0) > 1e-6 else 0.0
    secant = math.sqrt(1.0 + slope * slope)
    cap = radius / secant
    start, stop = min(u0, u1) - cap, max(u0, u1) + cap
    first, last = int(start), int(stop)

    thickness = int(2 * radius * secant * ONE)
    rows = (thickness + ONE - 1) // ONE + 1
    top = int((v0 + slope * (first + 0.5 - u0) - radius * secant) * ONE)
    rise = int(slope * ONE)
    begin, end = int(start * ONE), int(stop * ONE)
    for u in range(first, last + 1):
        ink = (min(end, (u + 1) * ONE) - max(begin, u * ONE)) * shade >> 8
        at = u * u_stride + (top >> 16) * v_stride
        edge = top & (ONE - 1)
        left = thickness
        for _ in range(rows):
            covered = min(left, ONE - edge)
            canvas[np.uint64(at)] = max(np.int64(canvas[np.uint64(at)]), covered * ink >> 24)
            at, left, edge = at + v_stride, left - covered, 0
        top += rise
