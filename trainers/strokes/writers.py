"""Redraw a drawing as another writer might: at another pace, from another start, in another order.

The change of pace follows the idea of Taranta and others, "A rapid prototyping approach to
synthetic data generation for improved 2D gesture recognition" (2016).
"""

import math

import numpy as np

from trainers.strokes.jit import inline, kernel
from trainers.strokes.keyed import mix, uniform

# Lengths are in units of the drawing's longer side.
STEP = 0.12  # Longer lines are cut into steps, so that they can bend.
MOST_STEPS = 400  # in one stroke, beyond its own points
PACE_WAVELENGTH = 0.6  # along the stroke, between two independent changes of the pen's motion
CLOSED_GAP = 0.15  # A stroke is a loop if its ends are this near, as a part of its length.
LOOP_SHIFT = 2.0  # A loop's start moves this many times as far as an open stroke's.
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
    old = xs + 1j * ys
    new = np.empty(3 * len(old) + (MOST_STEPS + 4) * (len(strokes) - 1), np.complex128)
    new_strokes = np.zeros_like(strokes)
    at = 0
    for d in range(len(drawings) - 1):
        key = mix(mix(batch_key, rows[d]), _KEY)
        first, last = drawings[d], drawings[d + 1]
        side = max(_longer_side(old[strokes[first] : strokes[last]]), 1.0)
        begun_at = at
        order = _stroke_order(last - first, mix(key, _ORDER), reorder)
        for place in range(last - first):
            stroke = first + order[place]
            stroke_key = mix(mix(key, _STROKES), order[place])
            path = old[strokes[stroke] : strokes[stroke + 1]] / side
            if uniform(stroke_key, 0) < 2 * reverse - 1:
                path = path[::-1].copy()
            path = _in_steps(_with_other_ends(path, stroke_key, start))
            _round_corners(path, ROUNDING * speed * abs(uniform(key, 10)))
            _vary_pace(path, stroke_key, speed, wobble)
            _shake(path, mix(stroke_key, 11), TREMOR * wobble * abs(uniform(key, 11)))
            if last - first > 1:
                _move(path, stroke_key, warp)
            new[at : at + len(path)] = path
            at += len(path)
            new_strokes[first + place + 1] = at
        _warp(new[begun_at:at], mix(key, _WARP), warp)
        new[begun_at:at] *= side
    new = new[:at]
    return new.real.astype(np.float32), new.imag.astype(np.float32), new_strokes, drawings


@inline
def _longer_side(points: np.ndarray) -> float:
    left, top, right, bottom = math.inf, math.inf, -math.inf, -math.inf
    for point in points:
        left, right = min(left, point.real), max(right, point.real)
        top, bottom = min(top, point.imag), max(bottom, point.imag)
    return max(right - left, bottom - top)


@kernel
def _stroke_order(count: int, key: np.uint64, chance: float) -> np.ndarray:
    """Return the strokes' numbers, shuffled with that chance."""
    order = np.arange(count)
    if uniform(key, 0) < 2 * chance - 1:
        for i in range(count - 1, 0, -1):
            other = int(mix(key, i) % np.uint64(i + 1))
            order[i], order[other] = order[other], order[i]
    return order


@kernel
def _with_other_ends(path: np.ndarray, key: np.uint64, limit: float) -> np.ndarray:
    """Return the stroke begun and ended a little earlier or later.

    A loop goes on around itself, and an open stroke goes on straight.
    """
    along = np.zeros(len(path))
    along[1:] = np.cumsum(np.abs(path[1:] - path[:-1]))
    length = along[-1]
    if not (limit and length):
        return path
    reach = limit * min(length, 2.0)
    begin = reach * uniform(key, 1)
    end = length + reach * uniform(key, 2)
    gap = abs(path[-1] - path[0])
    if gap < CLOSED_GAP * min(length, 2.0):
        shift = LOOP_SHIFT * limit * length * uniform(key, 3)
        lap = length + gap
        path = np.concatenate((path, path, path))
        along = np.concatenate((along - lap, along, along + lap))
        begin, end = begin + shift, end + shift
    else:
        near = min(length, 0.15)  # The direction of an end is taken over this length.
        before = path[0] + (path[0] - np.interp(near, along, path)) * reach / near
        after = path[-1] + (path[-1] - np.interp(length - near, along, path)) * reach / near
        path = np.concatenate((np.array([before]), path, np.array([after])))
        along = np.concatenate((np.array([-reach]), along, np.array([length + reach])))
    ends = np.interp(np.array([begin, end]), along, path)
    return np.concatenate((ends[:1], path[(along > begin) & (along < end)], ends[1:]))


@kernel
def _in_steps(path: np.ndarray) -> np.ndarray:
    """Return the same line through more points. It gains at most MOST_STEPS."""
    lengths = np.abs(path[1:] - path[:-1])
    step = max(STEP, lengths.sum() / MOST_STEPS)
    counts = (lengths / step).astype(np.int64) + 1
    points = np.empty(1 + counts.sum(), np.complex128)
    points[0] = path[0]
    at = 1
    for i in range(len(lengths)):
        for part in range(1, counts[i] + 1):
            points[at] = path[i] + (path[i + 1] - path[i]) * (part / counts[i])
            at += 1
    return points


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


@kernel
def _vary_pace(path: np.ndarray, key: np.uint64, speed: float, wobble: float) -> None:
    """Lengthen and turn each step by amounts that change slowly. The stroke's centre stays."""
    centre = path.mean()
    along = abs(uniform(key, 4))
    before = path[0]
    for i in range(1, len(path)):
        step = path[i] - before
        before = path[i]
        along += abs(step) / PACE_WAVELENGTH
        change = speed * _noise(mix(key, 5), along) + 1j * wobble * _noise(mix(key, 6), along)
        path[i] = path[i - 1] + step * np.exp(change)
    path += centre - path.mean()


@inline
def _noise(key: np.uint64, at: float) -> float:
    """Return a number in [-1, 1) that is random at each whole `at`, and linear in between."""
    knot = int(at)
    return uniform(key, knot) + (uniform(key, knot + 1) - uniform(key, knot)) * (at - knot)


@kernel
def _move(path: np.ndarray, key: np.uint64, limit: float) -> None:
    """Shift and resize one stroke among the others."""
    centre = path.mean()
    shift = limit / 2 * (uniform(key, 7) + 1j * uniform(key, 8))
    path[:] = centre + shift + (path - centre) * math.exp(2 * limit * uniform(key, 9))


@inline
def _warp(points: np.ndarray, key: np.uint64, limit: float) -> None:
    """Bend the paper by two random waves, so that strokes that meet still do."""
    for wave in range(2):
        own = mix(key, wave)
        push = limit * (uniform(own, 0) + 1j * uniform(own, 1))
        across, down, phase = 5 * uniform(own, 2), 5 * uniform(own, 3), math.pi * uniform(own, 4)
        for i in range(len(points)):
            points[i] += push * math.sin(across * points[i].real + down * points[i].imag + phase)
