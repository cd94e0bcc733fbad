"""Anti-aliased lines, for the `grey` and `order` encodings.

A steep line is drawn row by row, and its cross-section in a row is one vector operation. A shallow
line is drawn the same way on a second, transposed canvas. The two are merged at the end.
"""

import math

import numpy as np

from trainers.strokes.jit import inline, kernel
from trainers.strokes.pixels import set_pixel
from trainers.strokes.simd import lighten8, merge_transposed16, prefetch

SLANTS, PHASES = 8, 32  # Cross-sections are tabulated for these many slopes and sub-pixel shifts.
ONE = 1 << 16  # Positions across a line are fixed-point numbers.
# The table of lines has these eight fields for each. Unsigned indices need no check for negatives.
#   FIRST, LAST              where on the canvas its first and last rows begin
#   EDGE, RISE               its left edge in the first row, and how far that moves in each row
#   SECTION                  where the cross-sections for its slope begin in their table
#   FIRST_COVER, LAST_COVER  how much of those two rows it covers, in 256ths
#   SHADE                    its ink, from 0 to 255
FIRST, LAST, EDGE, RISE, SECTION, FIRST_COVER, LAST_COVER, SHADE = map(np.uint64, range(8))
EVENLY, BY_STROKE, BY_PROGRESS = range(3)  # Ink darkens not at all, by stroke, or along each.
f32, i32 = np.float32, np.int32


@kernel
def draw_grey(
    xs: np.ndarray,
    ys: np.ndarray,
    strokes: np.ndarray,
    drawings: np.ndarray,
    size: int,
    line_width: float,
    shading: int,
    out: np.ndarray,
) -> None:
    """Draw into `out`, which has a row of size * size pixels for each drawing."""
    pitch = (size + 15) // 16 * 16
    bands = int(line_width * math.sqrt(2) + 1) // 8 + 1  # Wide lines take several vectors.
    sections = _cross_sections(line_width, bands)
    lines = _plan_lines(xs, ys, strokes, drawings, size, pitch, line_width, shading)
    canvas = np.empty(2 * pitch * pitch + 8 * bands, np.uint8)
    cache_line = 64 // out.itemsize

    for d in range(len(out)):
        canvas[:] = 0
        target = out[d]
        fetched = 0
        for band in range(bands):
            for line in range(strokes[drawings[d]], strokes[drawings[d + 1]]):
                _draw_line(canvas, pitch, sections, band, lines, np.uint64(8 * line))
                if fetched < len(target):  # Meanwhile, bring the output's memory into the cache.
                    for ahead in range(8):
                        prefetch(target, fetched + ahead * cache_line)
                    fetched += 8 * cache_line
        for y in range(0, size, 16):
            for x in range(0, size, 16):
                merge_transposed16(canvas, y * pitch + x, (pitch + x) * pitch + y, pitch)

        width = size * size if pitch == size else size  # One long copy beats many short ones.
        for row in range(size * size // width):
            for x in range(width):
                level = canvas[np.uint64(row * pitch + x)]
                set_pixel(out, d, row * width + x, level)


@kernel
def _cross_sections(line_width: float, bands: int) -> np.ndarray:
    """Return how much of each pixel a line covers, in 256ths: by band, slant, phase and pixel."""
    table = np.empty(bands * SLANTS * PHASES * 8, np.uint16)
    for at in range(len(table)):
        band, slant = divmod(at // (8 * PHASES), SLANTS)
        start = at // 8 % PHASES / PHASES
        pixel = 8 * band + at % 8
        end = start + line_width * (1 + (math.sqrt(2) - 1) * slant / (SLANTS - 1))
        table[at] = 256 * max(0.0, min(end, pixel + 1) - max(start, pixel))
    return table


@kernel
def _plan_lines(
    xs: np.ndarray,
    ys: np.ndarray,
    strokes: np.ndarray,
    drawings: np.ndarray,
    size: int,
    pitch: int,
    width: float,
    shading: int,
) -> np.ndarray:
    """Return the table of lines, with one that ends at each point. A stroke's first is a dot.

    All the divisions and roots are done here, in one loop that vectorises.
    """
    from_xs, from_ys = np.empty_like(xs), np.empty_like(ys)
    shades = np.empty(len(xs), np.uint8)
    for i in range(len(xs) - 1):
        from_xs[i + 1], from_ys[i + 1] = xs[i], ys[i]
    for d in range(len(drawings) - 1):
        for stroke in range(drawings[d], drawings[d + 1]):
            first = strokes[stroke]
            from_xs[first], from_ys[first] = xs[first], ys[first]
            shade = 255 - 13 * min(stroke - drawings[d], 10) if shading == BY_STROKE else 255
            count = strokes[stroke + 1] - first
            fade = 192 * ONE // count if shading == BY_PROGRESS else 0
            for i in range(count):
                shades[np.uint64(first + i)] = shade - (i * fade >> 16)

    margin = f32(1.1 * width + 0.55)  # No cap or slanted edge reaches farther, so no bounds checks.
    scale = f32(size) - margin - margin
    radius = f32(width / 2)
    lines = np.empty(8 * len(xs), np.int32)
    for i in range(len(xs)):
        x0, y0 = from_xs[i] * scale + margin, from_ys[i] * scale + margin
        x1, y1 = xs[i] * scale + margin, ys[i] * scale + margin
        steep = abs(y1 - y0) >= abs(x1 - x0)
        u0, u1, v0, v1 = (y0, y1, x0, x1) if steep else (x0, x1, y0, y1)  # u is the longer axis
        slope = (v1 - v0) / (u1 - u0) if u1 != u0 else f32(0)
        secant = np.sqrt(f32(1) + slope * slope)
        start, stop = min(u0, u1) - radius / secant, max(u0, u1) + radius / secant
        first, last = np.floor(start), np.floor(stop)
        edge = v0 + slope * (first + f32(0.5) - u0) - radius * secant + f32(0.5 / PHASES)
        slant = (secant - f32(1)) * f32((SLANTS - 1) / (math.sqrt(2) - 1))

        at = np.uint64(8 * i)
        plane = 0 if steep else pitch
        lines[at + FIRST] = (plane + i32(first)) * pitch
        lines[at + LAST] = (plane + i32(last)) * pitch
        lines[at + EDGE] = i32(edge * f32(ONE))
        lines[at + RISE] = i32(slope * f32(ONE))
        lines[at + SECTION] = i32(slant + f32(0.5)) * PHASES * 8
        lines[at + FIRST_COVER] = i32((min(stop, first + f32(1)) - start) * f32(256))
        lines[at + LAST_COVER] = i32((stop - max(start, last)) * f32(256))
        lines[at + SHADE] = shades[i]
    return lines


@inline
def _draw_line(
    canvas: np.ndarray,
    pitch: int,
    sections: np.ndarray,
    band: int,
    lines: np.ndarray,
    at: np.uint64,
) -> None:
    """Draw one band, eight pixels wide, of the line whose fields begin at `lines[at]`."""
    row = int(lines[at + FIRST])
    last = lines[at + LAST]
    rise = lines[at + RISE]
    shade = int(lines[at + SHADE])
    edge = lines[at + EDGE] + 8 * band * ONE
    section = lines[at + SECTION] + band * SLANTS * PHASES * 8
    ink = lines[at + FIRST_COVER] * shade >> 8
    while row < last:  # LLVM would unroll a `for`, which costs more than these short loops save.
        lighten8(canvas, row + (edge >> 16), sections, section + (edge >> 8 & 0xF8), ink)
        row += pitch
        edge += rise
        ink = shade
    ink = lines[at + LAST_COVER] * shade >> 8
    lighten8(canvas, row + (edge >> 16), sections, section + (edge >> 8 & 0xF8), ink)
