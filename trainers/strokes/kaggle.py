"""The `kaggle` encoding: the pixels of the well-known MobileNet notebook, drawn by OpenCV."""

import cv2
import numpy as np

from trainers.strokes.place import Points

CANVAS, LINE_WIDTH = 256, 6


def draw_kaggle(points: Points, size: int) -> np.ndarray:
    """Return uint8 images of `points`, which run from 0 to 255.

    As in the notebook, a stroke of one point leaves no ink.
    """
    pixels = np.stack([points.xs, points.ys], axis=1).round().astype(np.int32)
    strokes = points.strokes.tolist()
    drawings = points.drawings.tolist()
    out = np.empty((len(drawings) - 1, size, size, 1), np.uint8)
    canvas = np.empty((CANVAS, CANVAS), np.uint8)
    for d, image in enumerate(out):
        canvas[:] = 0
        for order, stroke in enumerate(range(drawings[d], drawings[d + 1])):
            line = pixels[strokes[stroke] : strokes[stroke + 1]]
            cv2.polylines(canvas, [line], False, (255 - 13 * min(order, 10),), LINE_WIDTH)
        image[..., 0] = cv2.resize(canvas, (size, size))
    return out
