"""Read what a job has said, follow it to its end, and fetch its outputs."""

import base64
import io
import json
import re
import signal
import time
import zipfile
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Self

from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from trainers.errors import InputError, SketchrayError
from trainers.storage import Location

from ..console import notices
from ..console.notices import Stage
from ..console.signals import noting_signals
from ..console.terminal import Terminal
from .api import ENDED, JobsApi, ServerFault, Unreachable
from .request import Request

OUTAGE_SECONDS = 60
_RAYS_OWN = re.compile(r"Running entrypoint for job |.*Runtime env is setting up")


@dataclass
class Transcript:
    status: str
    exit_status: int | None = None
    message: str = ""  # Ray's
    run: str = ""
    lines: list[str] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)  # every start, update and end
    accepted: bool = False
    refusal: str | None = None
    result: dict[str, Any] | None = None  # what --json printed
    files: dict[str, str] = field(default_factory=dict)  # each output as a zip file, in base64
    stored: dict[str, str] = field(default_factory=dict)  # or that file's name in the outbox

    @classmethod
    def fetch(cls, api: JobsApi, id: str) -> Self | None:
        if not (job := api.job(id)):  # first, so that an ended job's log is whole
            return None
        self = cls(job["status"], job.get("driver_exit_code"), job.get("message") or "")
        self.run = (job.get("metadata") or {}).get("run", "")
        return self.read(api.log(id))

    def read(self, log: str) -> Self:
        aliases: list[tuple[str, str]] = []
        for line in log.split("\n")[:-1]:  # The last may be half-written.
            match notices.decode(line):
                case ("stage", stage):
                    self.stages.append(Stage(**stage))
                case ("alias", alias):
                    aliases.append(alias)
                case ("files", [path, zipped]):
                    self.files[path] = zipped
                case ("stored", [path, name]):
                    self.stored[path] = name
                case (("accepted" | "refused") as verdict, why):
                    self.accepted, self.refusal = verdict == "accepted", why
                case _:
                    for stand_in, path in aliases:
                        line = line.replace(stand_in, path)
                    self._add(line)
        return self

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED

    @property
    def stage(self) -> Stage | None:
        """The latest news of the stage that is under way."""
        latest = {stage.title: stage for stage in self.stages}
        under_way = [stage for stage in latest.values() if stage.event != "end"]
        return under_way[-1] if under_way and not self.has_ended else None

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
    with noting_signals(signals), closing(StageView(terminal)) as view:
        while True:
            transcript = _fetch_patiently(api, request.id)
            if transcript.accepted or transcript.has_ended:
                request.remove_marks()
            if not detach:
                for line in transcript.lines[shown:]:
                    terminal.show(line)
                view.show(transcript.stage)
            shown = len(transcript.lines)
            if transcript.has_ended or (detach and transcript.accepted):
                break
            if len(signals) > 1 or signal.SIGHUP in signals:
                raise KeyboardInterrupt
            if signals and not stopping:
                stopping = True
                terminal.warn("Stopping the job, which saves first. Ctrl-C again stops following.")
                api.stop(request.id)
            # Ray sends the whole log each time, so a long one is asked for less often.
            time.sleep(min(0.5 + (len(transcript.stages) + shown) / 200, 15))

    if transcript.refusal:
        raise InputError(transcript.refusal)
    about = {"job": request.id, "address": api.url, "name": request.run_name}
    if not transcript.has_ended:
        return about, 0
    if transcript.status == "FAILED" and (detach or transcript.exit_status not in (1, 2)):
        raise SketchrayError(f"The job {request.id} failed: {transcript.error}")
    _fetch_outputs(transcript, request)
    data = transcript.result or {}
    interrupted = transcript.status == "STOPPED" and "error" in data
    return about | data, 130 if interrupted else transcript.exit_status or 0


class StageView:
    """Shows a job's stages as this terminal shows its own."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal, self._stack = terminal, ExitStack()
        self._title: str | None = None

    def show(self, stage: Stage | None) -> None:
        if (title := stage.title if stage else None) != self._title:
            self.close()
            self._title = title
            if title:
                self._update = self._stack.enter_context(self._terminal.progress(title))
        if stage and stage.text:
            self._update(stage.text, stage.share)

    def close(self) -> None:
        self._stack.close()


def _fetch_patiently(api: JobsApi, id: str) -> Transcript:
    patiently = retry(
        retry=retry_if_exception_type((Unreachable, ServerFault)),
        wait=wait_fixed(2),
        stop=stop_after_delay(OUTAGE_SECONDS),
        reraise=True,
    )
    try:
        transcript = patiently(Transcript.fetch)(api, id)
    except (Unreachable, ServerFault) as error:
        raise SketchrayError(
            f"{error} The job may still be running. To follow it again, repeat the command under "
            f"`sketchray submit --id {id}`."
        ) from None
    if not transcript:
        raise SketchrayError(f"The cluster at {api.url} no longer knows the job {id}.")
    return transcript


def _fetch_outputs(transcript: Transcript, request: Request) -> None:
    for path in request.outputs:
        if encoded := transcript.files.get(path):
            _unpack(base64.b64decode(encoded), Path(path))
        elif (name := transcript.stored.get(path)) and request.outbox:
            with suppress(FileNotFoundError):  # An earlier follower has fetched it.
                _unpack((request.outbox / name).read(), Path(path))
    if transcript.stored and request.outbox:
        request.outbox.delete()


def _unpack(zipped: bytes, output: Path) -> None:
    """Only the output and what belongs to it, such as an export's card."""
    with zipfile.ZipFile(io.BytesIO(zipped)) as archive:
        for name in archive.namelist():
            parts = PurePosixPath(name).parts
            if parts[0] in (output.name, f"{output.name}.json") and ".." not in parts:
                Location(str(output.parent / name)).write(archive.read(name))
