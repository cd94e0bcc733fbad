"""What the driver of a run and the driver of a sweep both do: say that it lives, and hear stops."""

import time
from contextlib import suppress

from trainers.errors import Code, SketchrayError, StorageError
from trainers.runs.pace import pace_of
from trainers.runs.records import Process
from trainers.runs.run import Attempt

from ..console.capture import Capture
from ..console.terminal import Terminal

MOST_EVENTS = 20


class Superseded(SketchrayError):
    """Another command has taken the run over, so this one may write nothing more."""

    code: Code = "superseded"


class Heartbeat:
    """Writes a run's summary and log. A summary that goes stale shows that its driver has died."""

    def __init__(self, attempt: Attempt, capture: Capture, terminal: Terminal) -> None:
        self.attempt = attempt
        self.summary = attempt.run.summary()
        self.summary.driver = Process.this()
        self.pace = pace_of(attempt.folder)
        self.signals: list[int] = []  # requests to end, which the driver has `noting_signals` add
        self._capture = capture
        self._terminal = terminal
        self._published_state: object = None
        self._published_at = 0.0

    def publish(self) -> None:
        """Write the summary and the log, if the state has changed or a beat is due.

        Raises Superseded if another command has claimed the next attempt.
        """
        run = self.attempt.run
        summary = self.summary
        summary.attempt = self.attempt.number
        summary.updated = time.time()
        state = (summary.status, summary.message, summary.attempt, summary.workers, summary.events)
        is_due = time.monotonic() - self._published_at >= self.pace.beat
        if state == self._published_state and not is_due:
            return
        with suppress(StorageError):  # The next beat tries again.
            if Attempt(run, summary.attempt + 1).claim():
                raise Superseded(f"Another command has resumed {run.name!r}, so this one ends.")
            run.save_summary(summary)
            if output := self._capture.take():
                run.log.append(output)
            self._published_state = state
            self._published_at = time.monotonic()

    def event(self, text: str) -> None:
        """Record and show a restart, a resize or the like."""
        self.summary.events = [*self.summary.events, text][-MOST_EVENTS:]
        self._terminal.warn(text)
        self._capture.note(text)

    def note(self, text: str) -> None:
        """Record and show what a worker wants the user to know, once in a run."""
        if text not in self.summary.notes:
            self.summary.notes = [*self.summary.notes, text]
            self._terminal.note(text)
            self._capture.note(text)

    def stop_requested(self) -> bool:
        """Return whether `stop` or a signal has asked. A signal is passed on to the workers."""
        requested = self.attempt.requested_ending() == "stopped"
        if self.signals and not requested:
            self.attempt.request_stop()
            self._terminal.warn("Saving, then stopping. Press Ctrl-C again to stop at once.")
        return requested or bool(self.signals)
