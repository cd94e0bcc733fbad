"""A drawing function of the user's, as an encoding."""

from itertools import pairwise

import numpy as np

from trainers.errors import InputError
from trainers.strokes.place import Points
from trainers.strokes.settings import Encoding


def draw_own(points: Points, encoding: Encoding) -> np.ndarray:
    """Return the function's arrays for `points` from 0 to 255, as uint8 or else as float32."""
    xs, ys = (axis.round().astype(int).tolist() for axis in (points.xs, points.ys))
    strokes = [[xs[start:end], ys[start:end]] for start, end in pairwise(points.strokes.tolist())]
    drawn = [
        np.asarray(encoding.function(strokes[first:last], **encoding.options))
        for first, last in pairwise(points.drawings.tolist())
    ]
    shapes = sorted({array.shape for array in drawn})
    if len(shapes) > 1 or not shapes[0] or drawn[0].dtype.kind not in "buif":
        raise InputError(
            "The drawing function must return an array of numbers, in one shape for all drawings. "
            f"It returned {drawn[0].dtype} in {' and '.join(map(str, shapes[:2]))}."
        )
    return np.stack(drawn, dtype=np.uint8 if drawn[0].dtype == np.uint8 else np.float32)
