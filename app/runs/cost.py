"""What a run has cost, and how long it has left."""

import time
from typing import NamedTuple

from trainers.config import AnyConfig
from trainers.runs.records import Summary


class _Reading(NamedTuple):
    time: float
    progress: float


class CostMeter:
    """Keeps a summary's `worker_seconds`, `cost` and `seconds_left` up to date.

    All the time from `start` to `stop` counts, for each worker, whether it is training or not.
    """

    def __init__(self, summary: Summary, config: AnyConfig) -> None:
        self._summary = summary
        self._config = config
        self._workers = 0
        self._updated_at = time.monotonic()
        self._first_step: _Reading | None = None
        if config.price is not None and summary.cost is None:
            summary.cost = config.cost_of(summary.worker_seconds)

    def start(self, workers: int) -> None:
        self.stop()
        self._workers = workers
        self._seconds_at_start = self._summary.worker_seconds
        self._cost_at_start = self._summary.cost

    def stop(self) -> None:
        self.update()
        self._workers = 0
        self._first_step = None
        self._summary.seconds_left = None

    def refund(self) -> None:
        """Undo what was counted since `start`, because those workers never got their place."""
        self._summary.worker_seconds = self._seconds_at_start
        self._summary.cost = self._cost_at_start
        self._workers = 0

    def update(self) -> None:
        summary = self._summary
        now = time.monotonic()
        worker_seconds = self._workers * (now - self._updated_at)
        self._updated_at = now
        summary.worker_seconds += worker_seconds
        if self._config.price is not None:
            summary.cost = (summary.cost or 0) + self._config.cost_of(worker_seconds)

        is_training = self._workers and not summary.message  # A message says what it waits for.
        if is_training:
            self._first_step = self._first_step or _Reading(now, summary.progress)
            gained = summary.progress - self._first_step.progress
            if gained > 0:
                elapsed = now - self._first_step.time
                summary.seconds_left = elapsed * (1 - summary.progress) / gained

    def deadline(self, workers: int) -> float | None:
        """Return when so many workers, from now, will have spent what is left of `max_cost`."""
        config = self._config
        if not (config.max_cost and config.price):
            return None
        dollars_left = config.max_cost - (self._summary.cost or 0)
        return time.time() + 3600 * dollars_left / (config.price * workers)
