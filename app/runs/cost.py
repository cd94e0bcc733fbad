"""What a run has cost, and how long it has left."""

import time

from trainers.config import AnyConfig
from trainers.runs.records import Summary


class CostMeter:
    """Counts all the time from an attempt's plan to its end, for each of its workers."""

    def __init__(self, summary: Summary, config: AnyConfig) -> None:
        self._summary, self._config = summary, config
        self._workers, self._read = 0, time.monotonic()
        self._pace: tuple[float, float] | None = None  # time and progress at the first step
        if config.price is not None and summary.cost is None:
            summary.cost = config.cost_of(summary.worker_seconds)

    def hold(self, workers: int) -> None:
        self.read()
        self._workers, self._pace, self._summary.seconds_left = workers, None, None
        self._before = self._summary.worker_seconds, self._summary.cost

    def refund(self) -> None:
        """The workers of the last `hold` never got their place."""
        self._summary.worker_seconds, self._summary.cost = self._before
        self._workers = 0

    def read(self) -> None:
        summary, now = self._summary, time.monotonic()
        held, self._read = self._workers * (now - self._read), now
        summary.worker_seconds += held
        if self._config.price is not None:
            summary.cost = (summary.cost or 0) + self._config.cost_of(held)
        if self._workers and not summary.message:
            since, before = self._pace = self._pace or (now, summary.progress)
            if gained := max(summary.progress - before, 0):
                summary.seconds_left = (now - since) * (1 - summary.progress) / gained

    def deadline(self, workers: int) -> float | None:
        """When so many workers, from now, will have spent what is left of `max_cost`."""
        limit, price = self._config.max_cost, self._config.price
        if not (limit and price):
            return None
        return time.time() + 3600 * (limit - (self._summary.cost or 0)) / (price * workers)
