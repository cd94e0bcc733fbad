"""The one encoder that serves training, evaluation and prediction."""

import math

import numpy as np
from numpy.typing import DTypeLike

from trainers.strokes.directions import draw_directions
from trainers.strokes.grey import draw_grey
from trainers.strokes.place import Points
from trainers.strokes.settings import Encoding


def encode(points: Points, encoding: Encoding, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Images of shape (drawings, *encoding.shape): float32 from 0 to 1, or uint8 from 0 to 255."""
    if np.dtype(dtype) not in (np.float32, np.uint8):
        raise ValueError(f"dtype must be float32 or uint8, not {np.dtype(dtype)}")
    out = np.empty((len(points.drawings) - 1, math.prod(encoding.shape)), dtype)
    if encoding.name == "grey":
        draw_grey(*points, encoding.size, encoding.line_width, out)
    else:
        draw_directions(*points, encoding.size, out)
    return out.reshape(len(out), *encoding.shape)
