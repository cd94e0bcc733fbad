"""Rank 0's decisions. Ranks that read their own clocks would disagree, and hang."""

import time

from trainers.config import Config
from trainers.runs.checkpoints import Position
from trainers.runs.records import Ending, Plan
from trainers.training.step import Orders


class Schedule:
    def __init__(
        self,
        config: Config,
        steps_per_epoch: int,
        start: Position,
        plan: Plan | None = None,
        validation_steps: float = 0,
    ) -> None:
        """A validation takes about as long as `validation_steps`."""
        self._config, self._steps_per_epoch = config, steps_per_epoch
        self._plan, self._validation_steps = plan, validation_steps
        self._earlier_seconds = self._saved_seconds = start.seconds
        self._clock_zero: float | None = None
        self.validations = int(self.progress(start.step) * config.validations + 1e-9)

    @property
    def seconds(self) -> float:
        running = time.monotonic() - self._clock_zero if self._clock_zero else 0.0
        return self._earlier_seconds + running

    def start_clock(self) -> None:
        """After the first step, which compiles."""
        self._clock_zero = self._clock_zero or time.monotonic()

    def progress(self, step: int, seconds: float | None = None) -> float:
        seconds = self.seconds if seconds is None else seconds
        spent = self._config.budget.progress(step, seconds, self._steps_per_epoch)
        plan = self._plan
        if not (plan and plan.deadline and self._clock_zero):  # Until then all ranks must agree.
            return spent
        # Writing the model and freeing the workers takes longer where starting them did.
        startup = time.time() - (time.monotonic() - self._clock_zero) - plan.created
        closing = 3 + min(startup / 3, 30) + self._validation_steps * seconds / max(step, 1)
        left = plan.deadline - time.time() - closing
        return max(spent, seconds / (seconds + left)) if left > 0 else 1.0

    def orders(self, step: int, requested: Ending | None) -> Orders:
        """For the step that follows `step` finished ones."""
        seconds, every = self.seconds, self._config.checkpoint_every
        before, after = self.progress(step, seconds), self.progress(step + 1, seconds)

        validations = int(after * self._config.validations + 1e-9)
        validate = validations > self.validations
        self.validations = max(validations, self.validations)
        save = bool(
            validate  # so that the best weights are always in a checkpoint
            or requested
            or (every.steps and (step + 1) % every.steps == 0)
            or (every.seconds and seconds - self._saved_seconds >= every.seconds)
        )
        if save:
            self._saved_seconds = seconds
        return Orders(
            progress=(before + after) / 2,  # Neither the first step nor the last gets a rate of 0.
            validate=validate,
            save=save,
            finish=after >= 1,
            stop=requested == "stopped",
            pause=requested == "paused",
        )
