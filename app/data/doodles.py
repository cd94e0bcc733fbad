"""Generated doodles for the demo: simple figures, drawn by a careless hand."""

import csv
import io
import json
from collections.abc import Callable

import numpy as np
from numpy import pi

from trainers.storage import Location

Stroke = np.ndarray  # complex points, with y up
Rng = np.random.Generator
PER_CLASS = 1000


def _path(*points: complex) -> Stroke:
    return np.array(points, complex)


def _arc(centre: complex, radius: float, start: float = 0, end: float = 2 * pi) -> Stroke:
    return centre + radius * np.exp(1j * np.linspace(start, end, 18))


def _box(low: complex, high: complex) -> Stroke:
    return _path(low, complex(high.real, low.imag), high, complex(low.real, high.imag), low)


def _spokes(count: int) -> np.ndarray:
    return 1j * np.exp(2j * pi * np.arange(count) / count)


def _lobed(lobes: int, depth: float) -> Stroke:
    turn = np.linspace(0, 2 * pi, 8 * lobes)
    return (1 - depth + depth * np.abs(np.sin(lobes * turn / 2))) * np.exp(1j * turn)


def _spiral(turns: float) -> Stroke:
    along = np.linspace(0.05, 1, 50)
    return along * np.exp(2j * pi * turns * along)


def _wave(points: int, height: Callable[[np.ndarray], np.ndarray]) -> Stroke:
    along = np.linspace(-1, 1, points)
    return along + 0.3j * height(along)


def _squashed(stroke: Stroke, height: float) -> Stroke:
    return stroke.real + 1j * height * stroke.imag


FIGURES: dict[str, Callable[[Rng], list[Stroke]]] = {
    "arrow": lambda r: [_path(-1, 1), _path(0.5 + 0.4j, 1, 0.5 - 0.4j)],
    "balloon": lambda r: [_arc(0.5j, 0.5), _path(0, 0.1 - 0.4j, -0.1 - 0.7j, -1.1j)],
    "clock": lambda r: [_arc(0, 1), *(_path(0, n * 1j ** r.uniform(0, 4)) for n in (0.5, 0.75))],
    "cloud": lambda r: [_squashed(_lobed(int(r.integers(5, 9)), 0.25), 0.65)],
    "envelope": lambda r: [_box(-1 - 0.6j, 1 + 0.6j), _path(-1 + 0.6j, 0, 1 + 0.6j)],
    "face": lambda r: [
        *(_arc(0, 1), _arc(0, 0.6, 1.15 * pi, 1.85 * pi)),
        *(_arc(side + 0.3j, 0.08) for side in (-0.35, 0.35)),
    ],
    "fish": lambda r: [_squashed(_arc(-0.2, 0.8), 0.55), _path(0.6, 1.1 + 0.4j, 1.1 - 0.4j, 0.6)],
    "flower": lambda r: [_lobed(int(r.integers(5, 8)), 0.55), _arc(0, 0.25)],
    "house": lambda r: [
        *(_box(-0.7 - 1j, 0.7 + 0.2j), _path(-0.8 + 0.2j, 1j, 0.8 + 0.2j)),
        _box(-0.2 - 1j, 0.2 - 0.4j),
    ],
    "ladder": lambda r: [
        *(_path(side - 1j, side + 1j) for side in (-0.4, 0.4)),
        *(_path(-0.4 + y, 0.4 + y) for y in 1j * np.linspace(-0.7, 0.7, r.integers(3, 7))),
    ],
    "spiral": lambda r: [_spiral(r.uniform(1.6, 3.2))],
    "star": lambda r: [_spokes(5)[[0, 2, 4, 1, 3, 0]]],
    "sun": lambda r: [_arc(0, 0.5), *(_path(0.6 * s, s) for s in _spokes(int(r.integers(5, 10))))],
    "tree": lambda r: [
        0.4j + 0.6 * _lobed(6, 0.2),
        *(_path(x - 0.1j, x - 1j) for x in (-0.1, 0.1)),
    ],
    "wave": lambda r: [_wave(40, lambda x: np.sin(r.uniform(5, 10) * x))],
    "zigzag": lambda r: [_wave(int(r.integers(5, 10)), lambda x: (-1) ** np.arange(len(x)))],
}


def draw(name: str, rng: Rng) -> list[list[list[int]]]:
    """Return one doodle, as raw strokes [xs, ys]."""
    strokes = FIGURES[name](rng)
    if len(strokes) > 2 and rng.random() < 0.3:
        del strokes[rng.integers(len(strokes))]
    if rng.random() < 0.25:
        strokes.append(rng.normal(0, 0.5, 3) + 1j * rng.normal(0, 0.5, 3))  # a slip of the pen
    if rng.random() < 0.5:
        strokes = [strokes[i] for i in rng.permutation(len(strokes))]
    turn = np.exp(1j * rng.normal(0, 0.3))
    wide = rng.choice([-1, 1]) * np.exp(rng.normal(0, 0.2))
    care = rng.uniform(0.02, 0.12)

    drawing = []
    for stroke in strokes:
        noise = rng.normal(0, care, (len(stroke), 2)) @ np.array([1, 1j])
        drift = noise[0] + 2 * noise.cumsum() / np.sqrt(len(stroke))
        points = turn * (wide * (stroke + drift).real + 1j * (stroke + drift).imag)
        points = points[:: rng.choice([1, -1])] * 150 + 500 - 500j
        drawing.append([points.real.astype(int).tolist(), (-points.imag).astype(int).tolist()])
    return drawing


def write_doodles(file: Location, per_class: int = PER_CLASS, seed: int = 0) -> None:
    """Write a CSV with Kaggle's column names."""
    rng = np.random.default_rng(seed)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["key_id", "word", "drawing"])
    for key, name in enumerate(list(FIGURES) * per_class):
        writer.writerow([f"{seed}-{key}", name, json.dumps(draw(name, rng))])
    file.write(text.getvalue().encode())
