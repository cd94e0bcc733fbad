"""A drawing's size before rescaling, as the channels that `encoding.keep_size` adds."""

import numpy as np

from trainers.strokes.jit import kernel
from trainers.strokes.packed import read_count

SMALLEST, LARGEST = -8, 16  # powers of two, so that metres and a tablet's counts both fit
OCTAVES_PER_TURN = 8


def size_levels(sizes: np.ndarray) -> np.ndarray:
    """Return three bytes for each size: its logarithm, and a cosine and a sine of that.

    The first tells sizes apart in any unit. The others change enough, when a size doubles, for a
    model to notice early in its training.
    """
    octaves = np.log2(np.clip(sizes.astype(np.float64), 2.0**SMALLEST, 2.0**LARGEST))
    angle = 2 * np.pi * octaves / OCTAVES_PER_TURN
    linear = (octaves - SMALLEST) / (LARGEST - SMALLEST)
    channels = np.stack([linear, (1 + np.cos(angle)) / 2, (1 + np.sin(angle)) / 2], axis=1)
    return (channels * 255 + 0.5).astype(np.uint8)


@kernel
def longer_sides(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the longer side of each packed drawing, in its stored coordinates."""
    sides = np.empty(len(offsets) - 1, np.float32)
    for row in range(len(sides)):
        left, top, right, bottom = 255, 255, 0, 0
        at = offsets[row] + 2
        while at < offsets[row + 1]:
            count = read_count(data, at)
            for i in range(at + 2, at + 2 + count):
                left, right = min(left, data[i]), max(right, data[i])
                top, bottom = min(top, data[i + count]), max(bottom, data[i + count])
            at += 2 + 2 * count
        sides[row] = max(right - left, bottom - top)
    return sides
