"""The `points` encoding: a drawing as a sequence of equally spaced points along its ink."""

import math

import numpy as np

from trainers.strokes.jit import kernel
from trainers.strokes.pixels import set_pixel
from trainers.strokes.settings import POINT_FEATURES as FEATURES

# A direction from -1 to 1 is stored from 0 to 1, as all values are.
X, Y, ACROSS, DOWN, STARTS, SPACING = range(FEATURES)
PAUSE = 0.1  # Each stroke counts as this much longer, so that dots get points too.


@kernel
def draw_points(
    xs: np.ndarray,
    ys: np.ndarray,
    strokes: np.ndarray,
    drawings: np.ndarray,
    count: int,
    out: np.ndarray,
) -> None:
    """Draw into `out`, which has a row of count * FEATURES values for each drawing."""
    lengths = np.empty(len(xs))
    point = np.empty(FEATURES)
    for i in range(1, len(xs)):
        lengths[i] = math.sqrt((xs[i] - xs[i - 1]) ** 2 + (ys[i] - ys[i - 1]) ** 2)
    lengths[strokes[:-1]] = PAUSE

    for d in range(len(out)):
        stroke = drawings[d]
        i = strokes[drawings[d]]
        last = strokes[drawings[d + 1]] - 1
        spacing = lengths[i : last + 1].sum() / count
        passed = 0.0  # the length of the ink before the line that ends at point i
        starts_a_stroke = True
        for index in range(count):
            while i < last and passed + lengths[i] < (index + 0.5) * spacing:
                passed += lengths[i]
                i += 1
                if i == strokes[stroke + 1]:
                    stroke += 1
                    starts_a_stroke = True
            before = max(i - 1, strokes[stroke])
            length = max(lengths[i], 1e-9)
            dx, dy = xs[i] - xs[before], ys[i] - ys[before]
            along = min(((index + 0.5) * spacing - passed) / length, 1.0)
            point[X], point[Y] = xs[before] + dx * along, ys[before] + dy * along
            point[ACROSS], point[DOWN] = (1 + dx / length) / 2, (1 + dy / length) / 2
            point[STARTS] = starts_a_stroke
            point[SPACING] = math.sqrt(spacing * count / 25)
            starts_a_stroke = False
            for feature in range(FEATURES):
                level = np.uint8(min(max(point[feature], 0.0), 1.0) * 255 + 0.5)
                set_pixel(out, d, index * FEATURES + feature, level)
