"""The last step of every encoder."""

import numpy as np

from trainers.strokes.jit import inline


@inline
def set_pixel(out: np.ndarray, drawing: int, at: int, level: np.uint8) -> None:
    """Encoders work in 256 levels, so that bytes and floats hold the very same picture."""
    if isinstance(out[0, 0], np.uint8):  # Numba settles this when it compiles.
        out[drawing, np.uint64(at)] = level
    else:
        out[drawing, np.uint64(at)] = np.float32(level) * np.float32(1 / 255)
