"""Augmentation as writers differ."""

import numpy as np
import pytest

from app.config.build import read_recipe, recipe_names
from trainers.strokes.packed import pack
from trainers.strokes.place import Distortion, place
from trainers.strokes.settings import Augment

COPIES = 200
TURNS = np.linspace(0, 2 * np.pi, 25)
RING = [[(128 + 127 * f(TURNS)).astype(int).tolist() for f in (np.cos, np.sin)]]
SWIPE = [[[0, 255], [100, 100]]]
BARS = [[[0, 255], [0, 0]], [[0, 255], [255, 255]]]
LARGEST = {"wobble": 1, "warp": 0.3, "speed": 1, "start": 0.3, "reorder": 1, "reverse": 0.5}


def copies(drawing, **limits):
    """Return the first and the last point of each copy, as complex numbers."""
    distortion = Distortion(Augment(**limits), np.uint64(7), np.arange(COPIES))
    points = place(pack([drawing] * COPIES), distortion)
    bounds = points.strokes[points.drawings]
    joined = points.xs + 1j * points.ys
    return joined[bounds[:-1]], joined[bounds[1:] - 1]


@pytest.mark.parametrize("recipe", recipe_names())
def test_no_recipe_turns_a_swipe_around(recipe):
    first, last = copies(SWIPE, **read_recipe(recipe).get("augment", {}))
    assert ((last - first).real > 2 * abs((last - first).imag) / 3).all()


@pytest.mark.parametrize("tap", [[[[7], [7]]], [[[7, 7], [9, 9]], [[7], [9]]]])
def test_a_tap_stays_a_point(tap):
    first, last = copies(tap, **LARGEST)
    assert set(first) == set(last) == {0.5 + 0.5j}


def test_reverse_and_reorder_are_chances():
    first, last = copies(SWIPE, reverse=0.25)
    assert (first.real > last.real).mean() == pytest.approx(0.25, abs=0.08)
    first, _ = copies(BARS, reorder=0.5)  # Half of the shuffles of two strokes change nothing.
    assert (first.imag > 0.5).mean() == pytest.approx(0.25, abs=0.08)


def test_a_loop_starts_elsewhere_and_stays_a_loop():
    first, last = copies(RING, start=0.1)
    turns = np.angle(first - 0.5 - 0.5j) / (2 * np.pi)
    assert turns.min() < -0.15 and turns.max() > 0.15
    assert abs(first - 0.5 - 0.5j) == pytest.approx(np.full(COPIES, 0.5), abs=0.03)
    assert abs(last - first).max() < 0.5


@pytest.mark.parametrize("name", LARGEST)
def test_each_limit_varies_a_drawing_by_its_row_alone(name):
    drawing = [*RING, *BARS]
    first, _ = copies(drawing, **{name: LARGEST[name]})
    assert len(set(first)) > 1
    alone = Distortion(Augment(**{name: LARGEST[name]}), np.uint64(7), np.array([5]))
    points = place(pack([drawing]), alone)
    assert points.xs[0] + 1j * points.ys[0] == first[5]


def test_dots_and_the_longest_strokes_stay_in_the_square():
    rng = np.random.default_rng(0)
    dots = [[[7], [7]]] * 500
    drawings = [
        dots[:1],
        [[[3, 3, 3], [9, 9, 9]]],
        dots,
        [rng.integers(0, 256, (2, 5000)).tolist()],
    ]
    distortion = Distortion(Augment(**LARGEST, partial=0.5), np.uint64(1), np.arange(40))
    points = place(pack(drawings * 10), distortion)
    assert (np.diff(points.strokes) > 0).all() and points.strokes[-1] == len(points.xs)
    assert all(((axis >= 0) & (axis <= 1)).all() for axis in (points.xs, points.ys))
