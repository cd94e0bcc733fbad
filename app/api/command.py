"""A command of ours in a process of its own.

Ray reads its address and token when it is imported, and TensorFlow takes its GPUs for good. The
caller may have done both already, so no cluster is ever started or joined in its process.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from trainers.errors import InputError, RunFailed, SketchrayError, did_you_mean

from ..cli.argv import Invocation
from ..cli.main import program
from ..cluster import own_code
from ..console import notices
from ..jobs.follow import Transcript
from .progress import Display

HIDE_THE_GPUS = (
    " If this very process holds them, call `tf.config.set_visible_devices([], 'GPU')` before you "
    "build the model."
)


def words_for(command: str, **keywords: Any) -> list[str]:
    """Keywords are the command's flags. `set` and `column` may be dictionaries."""
    found = program().commands[command]
    parameters = {p.opts[0].lstrip("-").replace("-", "_"): p for p in found.params}
    given = {"json": True}
    for name, value in keywords.items():
        if name not in parameters:
            raise TypeError(f"{command}() takes no {name!r}. {did_you_mean(name, parameters)}")
        given[parameters[name].name] = _as_given(name, value)
    return Invocation(found, given).words()


def _as_given(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        spell = str if name == "column" else lambda each: json.dumps(each, default=_plain)
        return [f"{key}={spell(each)}" for key, each in value.items()]
    if isinstance(value, list | tuple) and name not in (
        "data",
        "names",
        "validation",
        "set",
        "column",
    ):
        quoted = (
            '"' + str(v).replace('"', '""') + '"' if name == "classes" else str(v) for v in value
        )
        return (":" if name == "workers" else ",").join(quoted)
    return value


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else os.fspath(value)


class Command:
    def __init__(self, words: list[str], verbose: bool) -> None:
        self._out, self._said = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self._display, self._lines_shown = Display(verbose), 0
        self._parsed = 0, Transcript("RUNNING")
        # So it finds this very Sketchray, even if that isn't installed.
        path = os.pathsep.join(filter(None, [str(own_code.ROOT), os.environ.get("PYTHONPATH")]))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sketchray", *words],
            stdin=subprocess.DEVNULL,
            stdout=self._out,
            stderr=self._said,
            env=os.environ | {notices.VARIABLE: "1", "PYTHONPATH": path},
            start_new_session=True,  # It hears of an interrupt once, from us.
        )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def follow(self, until: Callable[[Display], object] = lambda _: False) -> None:
        """Show its progress. An interrupt has it save and stop, and is then raised again."""
        try:
            self._watch(until)
        except KeyboardInterrupt:
            self._process.send_signal(signal.SIGINT)
            self._watch(lambda _: False)
            raise

    def result(self) -> dict[str, Any]:
        """Its JSON, once it has ended well."""
        self.follow()
        status, data = self._process.returncode, json.loads(_read(self._out) or "{}")
        if not status:
            return data
        if "error" not in data and data.get("message"):
            raise RunFailed(data["message"])
        message = data.get("error") or _read(self._said).strip()[-600:]
        message += HIDE_THE_GPUS if message.startswith("No GPU is free") else ""
        raise (InputError if status == 2 else SketchrayError)(message)

    def _watch(self, until: Callable[[Display], object]) -> None:
        with self._display as display:
            while True:
                has_ended = not self.is_running
                transcript = self._transcript()
                if not (has_ended and self._process.returncode):  # An error is raised instead.
                    for line in transcript.lines[self._lines_shown :]:
                        if not line.startswith("Error: "):
                            display.note(line)
                self._lines_shown = len(transcript.lines)
                display.show(transcript.stage)
                if until(display) or has_ended:
                    return
                time.sleep(0.25)

    def _transcript(self) -> Transcript:
        """Parsed anew only when there is more, since the workers may need this CPU."""
        if (size := os.fstat(self._said.fileno()).st_size) != self._parsed[0]:
            self._parsed = size, Transcript("RUNNING").read(_read(self._said))
        return self._parsed[1]


def _read(file: Any) -> str:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), size, 0).decode(errors="replace")
