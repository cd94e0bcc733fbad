"""Read what a job has said, follow it to its end, and fetch its outputs."""

import base64
import io
import json
import re
import signal
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Self

from app.jobs.api import ENDED, JobsApi, Unreachable
from app.jobs.entry import PREFIX
from app.jobs.request import Request
from app.terminal import Terminal
from app.threads import noting_signals
from trainers.errors import InputError, SketchrayError
from trainers.storage import Location

OUTAGE_SECONDS = 60
_RAYS_OWN = re.compile(r"Running entrypoint for job |.*Runtime env is setting up")


@dataclass
class Transcript:
    status: str
    exit_status: int | None = None
    message: str = ""  # Ray's
    run: str = ""
    lines: list[str] = field(default_factory=list)
    accepted: bool = False
    refusal: str | None = None
    result: dict[str, Any] | None = None  # what --json printed
    files: dict[str, str] = field(default_factory=dict)

    @classmethod
    def fetch(cls, api: JobsApi, id: str) -> Self | None:
        if not (job := api.job(id)):  # first, so that an ended job's log is whole
            return None
        self = cls(job["status"], job.get("driver_exit_code"), job.get("message") or "")
        self.run = (job.get("metadata") or {}).get("run", "")
        aliases: list[tuple[str, str]] = []
        for line in api.log(id).split("\n")[:-1]:  # The last may be half-written.
            kind, _, text = line.removeprefix(PREFIX).partition(" ")
            if not line.startswith(PREFIX):
                for stand_in, path in aliases:
                    line = line.replace(stand_in, path)
                self._add(line)
            elif kind == "alias":
                aliases.append(json.loads(text))
            elif kind == "files":
                self.files |= dict([json.loads(text)])
            else:
                self.accepted, self.refusal = kind == "accepted", text or None
        return self

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED

    @property
    def error(self) -> str | None:
        """Why the job failed, if it did."""
        if self.refusal or self.status != "FAILED":
            return self.refusal
        result = self.result or {}
        said = (line.removeprefix("Error: ") for line in self.lines if line.startswith("Error: "))
        last = self.lines[-1] if self.lines else self.message.strip().rpartition("\n")[2]
        return result.get("error") or result.get("message") or next(said, last)

    def _add(self, line: str) -> None:
        if line.startswith('{"'):
            with suppress(ValueError):
                self.result = json.loads(line)
                return
        if not _RAYS_OWN.match(line):
            self.lines.append(line)


def follow(
    api: JobsApi, request: Request, terminal: Terminal, detach: bool
) -> tuple[dict[str, Any], int]:
    """The command's JSON and its exit status. Ctrl-C stops the job, as it would the command."""
    signals: list[int] = []
    shown, stopping = 0, False
    with noting_signals(signals):
        while True:
            transcript = _fetch_patiently(api, request.id)
            if transcript.accepted or transcript.has_ended:
                request.remove_marks()
            for line in [] if detach else transcript.lines[shown:]:
                terminal.show(line)
            shown = len(transcript.lines)
            if transcript.has_ended or (detach and transcript.accepted):
                break
            if len(signals) > 1 or signal.SIGHUP in signals:
                raise KeyboardInterrupt
            if signals and not stopping:
                stopping = True
                terminal.warn("Stopping the job, which saves first. Ctrl-C again stops following.")
                api.stop(request.id)
            time.sleep(0.5 if api.is_local_head else 1)

    if transcript.refusal:
        raise InputError(transcript.refusal)
    about = {"job": request.id, "address": api.url, "name": request.run_name}
    if not transcript.has_ended:
        return about, 0
    if transcript.status == "FAILED" and (detach or transcript.exit_status not in (1, 2)):
        raise SketchrayError(f"The job {request.id} failed: {transcript.error}")
    for path in request.outputs:
        _unpack(transcript.files.get(path), Path(path))
    data = transcript.result or {}
    interrupted = transcript.status == "STOPPED" and "error" in data
    return about | data, 130 if interrupted else transcript.exit_status or 0


def _fetch_patiently(api: JobsApi, id: str) -> Transcript:
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            if transcript := Transcript.fetch(api, id):
                return transcript
            raise SketchrayError(f"The cluster at {api.url} no longer knows the job {id}.")
        except Unreachable as error:
            if time.monotonic() > deadline:
                raise SketchrayError(
                    f"{error} The job may still be running. To follow it again, repeat the "
                    f"command under `sketchray submit --id {id}`."
                ) from None
            time.sleep(2)


def _unpack(encoded: str | None, output: Path) -> None:
    """Only the output and what belongs to it, such as an export's card."""
    if not encoded:
        return
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(encoded))) as archive:
        for name in archive.namelist():
            parts = PurePosixPath(name).parts
            if parts[0] in (output.name, f"{output.name}.json") and ".." not in parts:
                Location(str(output.parent / name)).write(archive.read(name))
