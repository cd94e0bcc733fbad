"""What a trained classifier's logits mean: their temperature, and the threshold for rejecting.

A drawing is none of the classes if its highest logit is low. That is the score of Hendrycks and
others, "Scaling out-of-distribution detection for real-world settings" (2022).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trainers import scores
from trainers.data import Dataset
from trainers.data.manifest import Split
from trainers.strokes.junk import with_junk
from trainers.strokes.keyed import derive_key
from trainers.strokes.packed import Packed

MOST_DRAWINGS = 2000
SCRIBBLES = 500
KEPT = 0.96  # of the real drawings, at the least
REJECTED = 0.95  # of the scribbles, where that can be had too


class Calibration(NamedTuple):
    temperature: float
    reject_below: float


def calibrate(logits_of: Callable[[Packed], np.ndarray], dataset: Dataset) -> Calibration:
    """Return both numbers, from the held-out drawings and from new scribbles.

    With none held out, the training drawings stand in, and the temperature stays 1.
    Keeping real drawings comes before rejecting scribbles, so no threshold is above `keeps_real`.
    """
    split: Split = "validation" if dataset.size("validation") else "train"
    drawings, labels = _evenly_spaced(dataset, split, min(dataset.size(split), MOST_DRAWINGS))
    logits = logits_of(drawings)
    keeps_real = float(np.quantile(logits.max(axis=1), 1 - KEPT, method="lower"))

    originals, their_labels = _evenly_spaced(dataset, split, SCRIBBLES)  # They give the sizes.
    scribbles, _ = with_junk(originals, their_labels, 1.0, derive_key(0), np.arange(SCRIBBLES))
    rejects_junk = float(np.quantile(logits_of(scribbles).max(axis=1), REJECTED))

    if split == "train":
        # A new writer's drawings score lower than these, so stay just above the scribbles.
        return Calibration(1.0, min(keeps_real, rejects_junk))
    # Halfway leaves room for new writers on one side, and for other kinds of junk on the other.
    halfway = (keeps_real + rejects_junk) / 2
    return Calibration(scores.temperature(logits, labels), min(keeps_real, halfway))


def _evenly_spaced(dataset: Dataset, split: Split, count: int) -> tuple[Packed, np.ndarray]:
    return dataset.take(split, np.arange(count) * dataset.size(split) // count)
