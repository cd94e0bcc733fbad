"""Notice, from the workers' reports, when training has hung and who is to blame."""

import time
from collections.abc import Sequence

from trainers.config import Recovery
from trainers.runs.records import WorkerReport

SILENT_SECONDS = 8


class Watchdog:
    """Goes by when it saw each report change, so the nodes' clocks needn't agree."""

    def __init__(self, recovery: Recovery) -> None:
        self._recovery = recovery
        self._reports: Sequence[WorkerReport] = ()
        self._moved = time.monotonic()
        self._heard: dict[int, float] = {}

    def observe(self, reports: Sequence[WorkerReport]) -> None:
        now, before = time.monotonic(), {report.rank: report for report in self._reports}
        for report in reports:
            old = before.get(report.rank)
            if old is None or old.updated != report.updated:
                self._heard[report.rank] = now
            if old is None or old.beats != report.beats:
                self._moved = now
        self._reports = reports

    def silent(self) -> list[WorkerReport]:
        """Workers whose whole process has stopped, while the others' went on."""
        latest = max(self._heard.values(), default=0.0)
        return [r for r in self._reports if latest - self._heard[r.rank] > SILENT_SECONDS]

    def diagnosis(self) -> str | None:
        """None while training moves."""
        # Fetching a dataset and compiling the step may rightly take long.
        starting = all(report.phase == "starting" for report in self._reports)
        limit = self._recovery.queue_timeout if starting else self._recovery.hang_timeout
        if time.monotonic() - self._moved <= limit:
            return None
        # The others wait for the culprit in the next collective, so it has moved the least.
        fewest = min((report.beats for report in self._reports), default=0)
        culprits = self.silent() or [r for r in self._reports if r.beats == fewest]
        return f"{blame(culprits) or 'the workers'} hung for {limit:g} s"


def blame(reports: Sequence[WorkerReport]) -> str:
    return " and ".join(
        f"worker {r.rank} ({r.process.host}, pid {r.process.pid}, in {r.phase} after step {r.step})"
        for r in reports
    )
