"""What the driver of a run and the driver of a sweep both do: say that it lives, and hear stops."""

import time
from contextlib import suppress

from trainers.errors import Code, SketchrayError, StorageError
from trainers.runs.pace import pace_of
from trainers.runs.records import Process
from trainers.runs.run import Attempt

from ..console.capture import Capture
from ..console.terminal import Terminal


class Superseded(SketchrayError):
    """Another command has taken the run over, so this one may write nothing more."""

    code: Code = "superseded"


class Heartbeat:
    def __init__(self, attempt: Attempt, capture: Capture, terminal: Terminal) -> None:
        self.attempt, self._capture, self._terminal = attempt, capture, terminal
        self.summary = attempt.run.summary()
        self.summary.driver = Process.this()
        self.pace = pace_of(attempt.folder)
        self._published: tuple[object, float] = (None, 0.0)  # the state, and when
        self.signals: list[int] = []

    def publish(self) -> None:
        """Write the summary and the log, if the state has changed or a beat is due."""
        run, summary = self.attempt.run, self.summary
        summary.attempt, summary.updated = self.attempt.number, time.time()
        state = (summary.status, summary.message, summary.attempt, summary.workers, summary.events)
        if state == self._published[0] and time.monotonic() - self._published[1] < self.pace.beat:
            return
        with suppress(StorageError):
            if Attempt(run, summary.attempt + 1).claim():
                raise Superseded(f"Another command has resumed {run.name!r}, so this one ends.")
            run.save_summary(summary)
            if output := self._capture.take():
                run.log.append(output)
            self._published = state, time.monotonic()

    def event(self, text: str) -> None:
        self.summary.events = [*self.summary.events[-19:], text]
        self._terminal.warn(text)
        self._capture.note(text)

    def note(self, text: str) -> None:
        """What a worker wants the user to know. It is said once in a run."""
        if text not in self.summary.notes:
            self.summary.notes = [*self.summary.notes, text]
            self._terminal.note(text)
            self._capture.note(text)

    def stop_requested(self) -> bool:
        requested = self.attempt.requested_ending() == "stopped"
        if self.signals and not requested:
            self.attempt.request_stop()
            self._terminal.warn("Saving, then stopping. Press Ctrl-C again to stop at once.")
        return requested or bool(self.signals)
