"""Dynamic loss scaling for float16, and what it can't cure."""

import math

from trainers.errors import RunFailed
from trainers.runs.checkpoints import Position
from trainers.training.step import Gradients

STEPS_BEFORE_DOUBLING = 2000


def not_finite(what: str, step: int) -> RunFailed:
    return RunFailed(
        f"The {what} is not finite (NaN or infinite) at step {step}, so the run has stopped. "
        "Try a lower optimizer.learning_rate, or set optimizer.clip_norm.",
        code="diverged",
    )


class LossScale:
    """Its state is part of the position, and so of each checkpoint."""

    def __init__(self, position: Position, precision: str) -> None:
        self._position, self._is_on = position, precision == "float16"

    @property
    def value(self) -> float:
        return self._position.loss_scale if self._is_on else 1.0

    def is_hopeless(self, gradients: Gradients) -> bool:
        overflowed = not math.isfinite(gradients.norm) and self.value <= 1
        return overflowed or not math.isfinite(gradients.loss)

    def admits(self, gradients: Gradients) -> bool:
        """Whether to apply them. After an overflow the step is skipped, and the scale halved."""
        position, finite = self._position, math.isfinite(gradients.norm)
        if self._is_on:
            position.steps_at_scale += 1
            if not finite or position.steps_at_scale >= STEPS_BEFORE_DOUBLING:
                position.loss_scale *= 2 if finite else 0.5
                position.steps_at_scale = 0
        return finite
