"""Redraw a drawing as another writer might: at another pace, from another start, in another order.

The change of pace follows the idea of Taranta and others, "A rapid prototyping approach to
synthetic data generation for improved 2D gesture recognition" (2016).

A point is a complex number here. The code has plain loops, since Numba takes seconds to compile
each expression on whole arrays.
"""

import cmath
import math

import numpy as np

from trainers.strokes.jit import inline, kernel
from trainers.strokes.keyed import mix, uniform

# Lengths are in units of the drawing's longer side.
STEP = 0.12  # Longer lines are cut into steps, so that they can bend.
MOST_STEPS = 400  # in one stroke, beyond its own points
PACE_WAVELENGTH = 0.6  # along the stroke, between two independent changes of the pen's motion
CLOSED_GAP = 0.15  # A stroke is a loop if its ends are this near, as a part of its length.
LONG_STROKE = 2.0  # The ends of a longer stroke are no less exact than this one's.
LOOP_SHIFT = 2.0  # A loop's start moves this many times as far as an open stroke's.
END_LENGTH = 0.15  # over which the direction of an open end is taken
ROUNDING = 2.0  # of corners, for each unit of `speed`
TREMOR = 0.08  # of each point, for each unit of `wobble`
_KEY = 9  # sets these random numbers apart from those of the affine distortion
_ORDER, _WARP, _STROKES = range(3)


@kernel
def redraw(
    xs: np.ndarray,
    ys: np.ndarray,
    strokes: np.ndarray,
    drawings: np.ndarray,
    batch_key: np.uint64,
    rows: np.ndarray,
    wobble: float,
    warp: float,
    speed: float,
    start: float,
    reorder: float,
    reverse: float,
) -> tuple[np.ndarray, ...]:
    """Return the new xs, ys, strokes and drawings. `Augment` says what each limit means."""
    old = np.empty(len(xs), np.complex128)
    for i in range(len(xs)):
        old[i] = complex(xs[i], ys[i])
    room = 3 * len(xs) + (MOST_STEPS + 4) * (len(strokes) - 1)
    new = np.empty(room, np.complex128)
    trimmed = np.empty(3 * len(xs) + 4, np.complex128)
    order = np.empty(len(strokes), np.int64)
    new_strokes = np.zeros_like(strokes)
    at = 0
    for d in range(len(drawings) - 1):
        key = mix(mix(batch_key, rows[d]), _KEY)
        first = drawings[d]
        count = drawings[d + 1] - first
        begun_at = at
        extent = _scale_to_1(old[strokes[first] : strokes[first + count]])
        _choose_order(order[:count], mix(key, _ORDER), reorder)
        for place in range(count):
            stroke = first + order[place]
            stroke_key = mix(mix(key, _STROKES), order[place])
            path = old[strokes[stroke] : strokes[stroke + 1]]
            if uniform(stroke_key, 0) < 2 * reverse - 1:
                _reverse(path)
            points = _with_other_ends(path, stroke_key, start, trimmed)
            points = _in_steps(trimmed[:points], new[at:])
            path = new[at : at + points]
            _round_corners(path, ROUNDING * speed * abs(uniform(key, 10)))
            _vary_pace(path, stroke_key, speed, wobble)
            _shake(path, mix(stroke_key, 11), TREMOR * wobble * abs(uniform(key, 11)))
            if count > 1:
                _move(path, stroke_key, warp)
            at += points
            new_strokes[first + place + 1] = at
        _warp(new[begun_at:at], mix(key, _WARP), warp)
        if not extent:  # A tap stays a point. Its tremor would be scaled up to a full-size line.
            for i in range(begun_at, at):
                new[i] = 0

    new_xs, new_ys = np.empty(at, np.float32), np.empty(at, np.float32)
    for i in range(at):
        new_xs[i] = 255 * new[i].real
        new_ys[i] = 255 * new[i].imag
    return new_xs, new_ys, new_strokes, drawings


@inline
def _scale_to_1(points: np.ndarray) -> float:
    """Scale the points in place. Returns how long their box's longer side was."""
    left, top, right, bottom = math.inf, math.inf, -math.inf, -math.inf
    for point in points:
        left, right = min(left, point.real), max(right, point.real)
        top, bottom = min(top, point.imag), max(bottom, point.imag)
    extent = max(right - left, bottom - top)
    scale = 1 / max(extent, 1.0)
    for i in range(len(points)):
        points[i] *= scale
    return extent


@inline
def _choose_order(order: np.ndarray, key: np.uint64, chance: float) -> None:
    """Fill `order` with the strokes' numbers, shuffled with that chance."""
    is_shuffled = uniform(key, 0) < 2 * chance - 1
    for i in range(len(order)):
        other = int(np.int64(mix(key, i + 1) % np.uint64(i + 1))) if is_shuffled else i
        order[i] = order[other]
        order[other] = i


@inline
def _reverse(path: np.ndarray) -> None:
    for i in range(len(path) // 2):
        path[i], path[-1 - i] = path[-1 - i], path[i]


@inline
def _length(path: np.ndarray) -> float:
    length = 0.0
    for i in range(1, len(path)):
        length += abs(path[i] - path[i - 1])
    return length


@inline
def _with_other_ends(path: np.ndarray, key: np.uint64, limit: float, out: np.ndarray) -> int:
    """Write the stroke to `out`, begun and ended earlier or later. Returns its number of points.

    A loop goes on around itself, and an open stroke goes on straight.
    """
    length = _length(path)
    gap = abs(path[-1] - path[0])
    capped_length = min(length, LONG_STROKE)
    is_a_loop = gap < CLOSED_GAP * capped_length
    lap = length + gap if is_a_loop else 0.0  # the way once around
    shift = LOOP_SHIFT * limit * lap * uniform(key, 3)
    begin = shift + limit * capped_length * uniform(key, 1)
    end = shift + length + limit * capped_length * uniform(key, 2)

    out[0] = _point_at(path, begin, length, lap)
    count = 1
    for laps_ahead in range(-1, 2) if is_a_loop else range(1):
        along = laps_ahead * lap
        for i in range(len(path)):
            along += abs(path[i] - path[max(i - 1, 0)])
            if begin < along < end:
                out[count] = path[i]
                count += 1
    out[count] = _point_at(path, end, length, lap)
    return count + 1


@inline
def _point_at(path: np.ndarray, along: float, length: float, lap: float) -> complex:
    """Return the point at a distance along a stroke, or beyond it. `lap` is 0 if it is open."""
    if lap:
        return _point_within(path, along % lap)
    end = min(max(along, 0.0), length)
    inward = math.copysign(min(length, END_LENGTH), end - along)
    point = _point_within(path, end)
    if along == end or not inward:
        return point
    return point + (_point_within(path, end + inward) - point) * ((along - end) / inward)


@inline
def _point_within(path: np.ndarray, along: float) -> complex:
    """Past its end, the stroke leads back to its start."""
    for i in range(len(path)):
        line = path[(i + 1) % len(path)] - path[i]
        if along < abs(line):
            return path[i] + line * (along / abs(line))
        along -= abs(line)
    return path[0]


@inline
def _in_steps(path: np.ndarray, out: np.ndarray) -> int:
    """Write the same line to `out` with at most MOST_STEPS more points. Returns their number."""
    step = max(STEP, _length(path) / MOST_STEPS)
    out[0] = path[0]
    count = 1
    for i in range(1, len(path)):
        line = path[i] - path[i - 1]
        parts = int(abs(line) / step) + 1
        for part in range(1, parts + 1):
            out[count] = path[i - 1] + line * (part / parts)
            count += 1
    return count


@inline
def _centre(path: np.ndarray) -> complex:
    total = 0j
    for point in path:
        total += point
    return total * (1 / len(path))


@inline
def _round_corners(path: np.ndarray, amount: float) -> None:
    """Pull each point towards the line between its neighbours, as a fast hand does."""
    before = path[0]
    for i in range(1, len(path) - 1):
        point = path[i]
        path[i] += amount / 2 * ((before + path[i + 1]) / 2 - point)
        before = point


@inline
def _shake(path: np.ndarray, key: np.uint64, amount: float) -> None:
    for i in range(len(path)):
        path[i] += amount * (uniform(key, 2 * i) + 1j * uniform(key, 2 * i + 1))


@inline
def _vary_pace(path: np.ndarray, key: np.uint64, speed: float, wobble: float) -> None:
    """Lengthen and turn each step by amounts that change slowly. The stroke's centre stays."""
    centre = _centre(path)
    along = abs(uniform(key, 4))
    before = path[0]
    for i in range(1, len(path)):
        step = path[i] - before
        before = path[i]
        along += abs(step) / PACE_WAVELENGTH
        change = speed * _noise(mix(key, 5), along) + 1j * wobble * _noise(mix(key, 6), along)
        path[i] = path[i - 1] + step * cmath.exp(change)
    drift = _centre(path) - centre
    for i in range(len(path)):
        path[i] -= drift


@inline
def _noise(key: np.uint64, at: float) -> float:
    """Return a number in [-1, 1) that is random at each whole `at`, and linear in between."""
    knot = int(at)
    return uniform(key, knot) + (uniform(key, knot + 1) - uniform(key, knot)) * (at - knot)


@inline
def _move(path: np.ndarray, key: np.uint64, limit: float) -> None:
    """Shift and resize one stroke among the others."""
    centre = _centre(path)
    shift = limit / 2 * (uniform(key, 7) + 1j * uniform(key, 8))
    scale = math.exp(2 * limit * uniform(key, 9))
    for i in range(len(path)):
        path[i] = centre + shift + (path[i] - centre) * scale


@inline
def _warp(points: np.ndarray, key: np.uint64, limit: float) -> None:
    """Bend the paper by two random waves, so that strokes that meet still do."""
    for wave in range(2):
        own = mix(key, wave)
        push = limit * (uniform(own, 0) + 1j * uniform(own, 1))
        across, down, phase = 5 * uniform(own, 2), 5 * uniform(own, 3), math.pi * uniform(own, 4)
        for i in range(len(points)):
            points[i] += push * math.sin(across * points[i].real + down * points[i].imag + phase)
