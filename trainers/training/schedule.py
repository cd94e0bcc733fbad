"""Rank 0's decisions. Ranks that read their own clocks would disagree, and hang."""

import math
import time
from typing import NamedTuple

from trainers.config import Config
from trainers.runs.checkpoints import Position
from trainers.runs.records import Ending, Plan

FIRST_ROUND = 3  # steps, under a budget of minutes, until their pace is known


class Orders(NamedTuple):
    """What rank 0 has decided. It travels with an all-reduce, so all ranks hear it at one step."""

    progress: float = 0.0
    next_round: float = 0.0  # under `sync=N`, the steps until the workers meet again
    validate: float = 0.0
    save: float = 0.0
    finish: float = 0.0
    stop: float = 0.0
    pause: float = 0.0

    @property
    def ending(self) -> Ending | None:
        return (
            "finished"
            if self.finish
            else "stopped"
            if self.stop
            else "paused"
            if self.pause
            else None
        )


NO_ORDERS = Orders()


class Schedule:
    def __init__(
        self,
        config: Config,
        steps_per_epoch: int,
        start: Position,
        plan: Plan | None = None,
        validation_steps: float = 0,
        by_epoch: bool = False,
    ) -> None:
        """A validation takes as long as `validation_steps`. `by_epoch`, each epoch has one."""
        self._by_epoch = by_epoch
        self._config, self._steps_per_epoch = config, steps_per_epoch
        self._plan, self._validation_steps = plan, validation_steps
        self._earlier_seconds = self._saved_seconds = start.seconds
        self._first_step = self._saved_step = start.step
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
        if (left := self._seconds_paid_for(step, seconds)) is None:
            return spent
        return max(spent, seconds / (seconds + left)) if left > 0 else 1.0

    def midway(self, step: int) -> float:
        """Of the step that follows `step`, so that neither the first nor the last has rate 0."""
        seconds = self.seconds
        return (self.progress(step, seconds) + self.progress(step + 1, seconds)) / 2

    def orders(self, step: int, requested: Ending | None) -> Orders:
        """For the step that follows `step` finished ones."""
        seconds, every, after = self.seconds, self._config.checkpoint_every, self.progress(step + 1)
        validations = int(after * self._config.validations + 1e-9)
        validate = validations > self.validations
        if self._by_epoch:
            validate = after >= 1 or (step + 1) % self._steps_per_epoch == 0
        self.validations = max(validations, self.validations)
        save = bool(
            validate  # so that the best weights are always in a checkpoint
            or requested
            or (every.steps and (step + 1) // every.steps > self._saved_step // every.steps)
            or (every.seconds and seconds - self._saved_seconds >= every.seconds)
        )
        if save:
            self._saved_seconds, self._saved_step = seconds, step + 1
        return Orders(
            progress=self.midway(step),
            validate=validate,
            save=save,
            finish=after >= 1,
            stop=requested == "stopped",
            pause=requested == "paused",
        )

    def round_after(self, step: int, every: int) -> int:
        """How many steps to take alone. Until the clock runs, all ranks get the same answer.

        Rounds end at multiples of `every`, so where a run was interrupted makes no difference.
        """
        budget, seconds, timed = self._config.budget, self.seconds, step - self._first_step - 1
        limits = [every - step % every, budget.total_steps(self._steps_per_epoch) - step]
        if self._by_epoch:
            limits.append(self._steps_per_epoch - step % self._steps_per_epoch)
        if timed > 0:
            pace = (seconds - self._earlier_seconds) / timed
            left = [
                budget.minutes and 60 * budget.minutes - seconds,
                self._seconds_paid_for(step, seconds),
            ]
            limits += [math.ceil(each / pace) + 1 for each in left if each is not None]
        elif budget.minutes:
            limits.append(FIRST_ROUND)
        return max(1, int(min(limits)))

    def _seconds_paid_for(self, step: int, seconds: float) -> float | None:
        """For more steps, under `max_cost`. Until the clock runs, all ranks must agree on None."""
        plan = self._plan
        if not (plan and plan.deadline and self._clock_zero):
            return None
        # Writing the model and freeing the workers takes longer where starting them did.
        startup = time.time() - (time.monotonic() - self._clock_zero) - plan.created
        closing = 3 + min(startup / 3, 30) + self._validation_steps * seconds / max(step, 1)
        return plan.deadline - time.time() - closing
