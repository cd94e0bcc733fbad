"""One request of the Python API, from handing it to a child process to its result."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import TypeVar

from trainers.errors import Failure, InputError, RunFailed, SketchrayError

from ..cli.words import with_command
from ..cluster import own_code
from ..jobs.transcript import Transcript
from ..requests.kinds import Request
from ..requests.results import Result, RunResult, SweepResult
from .progress import Display

R = TypeVar("R", bound=Result)
Watcher = Callable[[Display], object]  # It returns something true to end the following.
HIDE_THE_GPUS = (
    " If this very process holds them, call `tf.config.set_visible_devices([], 'GPU')` before you "
    "build the model."
)


class Call:
    def __init__(self, request: Request, verbose: bool) -> None:
        self._display = Display(verbose)
        self._transcript = Transcript()
        self._lines_shown = 0
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._bytes_read = 0
        self._process = own_code.start_module(
            "sketchray.app.api.child",
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,  # It hears of an interrupt once, from us.
        )
        assert self._process.stdin
        with self._process.stdin as pipe:
            pipe.write(with_command(request).to_json().encode() + b"\n")

    def follow(self, until: Watcher = lambda _: False) -> None:
        """Show its progress. An interrupt has it save and stop, and is then raised again."""
        try:
            self._watch(until)
        except KeyboardInterrupt:
            self._process.send_signal(signal.SIGINT)
            self._watch(lambda _: False)
            raise

    def result(self, kind: type[R]) -> R:
        """Wait for its end. Raises the error if it failed, or if the run that it drove did."""
        self.follow()
        outcome = self._transcript.outcome
        if outcome is None:
            last_words = "\n".join(self._transcript.lines)[-600:]
            raise SketchrayError(f"Sketchray's process died. {last_words}", code="driver_died")
        if isinstance(outcome, Failure):
            raise error_from(outcome, InputError if outcome.exit_status == 2 else SketchrayError)
        if isinstance(outcome, RunResult | SweepResult) and outcome.summary.failure:
            raise error_from(outcome.summary.failure, RunFailed)
        assert isinstance(outcome, kind)
        return outcome

    def _watch(self, until: Watcher) -> None:
        with self._display as display:
            while True:
                has_ended = self._process.poll() is not None
                self._read()
                for line in self._transcript.lines[self._lines_shown :]:
                    display.note(line)
                self._lines_shown = len(self._transcript.lines)
                display.show(self._transcript.stage)
                if until(display) or has_ended:
                    return
                time.sleep(0.25)

    def _read(self) -> None:
        """Add the whole lines that are new to the transcript."""
        file = self._output.fileno()
        new = os.pread(file, os.fstat(file).st_size - self._bytes_read, self._bytes_read)
        for line in new.split(b"\n")[:-1]:
            self._bytes_read += len(line) + 1
            self._transcript.add(line.decode(errors="replace"))


def error_from(failure: Failure, kind: type[SketchrayError]) -> SketchrayError:
    remedy = failure.remedy + (HIDE_THE_GPUS if failure.code == "no_free_gpu" else "")
    return kind(failure.cause, remedy=remedy, setting=failure.setting, code=failure.code)
