"""The storage and the cluster that a dashboard works on."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from threading import Lock
from typing import Any, Literal, NamedTuple

from trainers.data.manifest import Manifest, read_manifest
from trainers.errors import SketchrayError
from trainers.models.source import with_files_in
from trainers.runs.records import Summary
from trainers.runs.run import Run
from trainers.storage import Location

from ..cli.argv import Invocation
from ..cli.as_job import request_for
from ..cli.main import program
from ..cluster.address import Address
from ..config.build import as_recipe
from ..console.signals import in_thread
from ..jobs import local_head
from ..jobs.api import JobsApi
from ..jobs.connection import remote_api
from ..jobs.follow import Transcript


def parse(words: Sequence[str]) -> Invocation:
    return Invocation.parse(program(), words)


class JobState(NamedTuple):
    status: Literal["working", "done", "failed", "unknown"]
    text: str
    share: float | None = None
    run: str = ""
    result: dict[str, Any] | None = None


@dataclass
class Workspace:
    """It remembers nothing that matters: runs are in storage, and jobs are on the cluster."""

    storage: Location
    address: Address
    _sending: dict[str, Future[None]] = field(default_factory=dict)
    _lock: Lock = field(default_factory=Lock)

    def api(self) -> JobsApi | None:
        """None if it is the local head, and that isn't up."""
        return remote_api(self.address) or local_head.find()

    def launch(self, id: str, words: Sequence[str]) -> None:
        """Send a command as a job, in the background. An id starts only one job."""
        request = request_for(parse(words), self.storage.uri, True, id, detached=True)

        def send() -> None:
            api = self.api() or local_head.start()
            api.check()
            request.send(api)

        with self._lock:
            if id not in self._sending or self._sending[id].done():
                self._sending[id] = in_thread(send)

    def job(self, id: str) -> JobState:
        sending, api = self._sending.get(id), self.api()
        if sending and not sending.done():
            return JobState("working", "Sending the job" if api else "Starting a local Ray head")
        if sending and (error := sending.exception()):
            return JobState("failed", str(error))
        if not (transcript := api and Transcript.fetch(api, id)):
            return JobState("unknown", "The cluster doesn't know this job.")
        if transcript.error:
            return JobState("failed", transcript.error, run=transcript.run)
        if transcript.has_ended:
            return JobState("done", "Done", 1.0, transcript.run, transcript.result)
        if not (stage := transcript.stage):
            text = "Working" if transcript.stages else "Starting the job"
            return JobState("working", text, run=transcript.run)
        text = f"{stage.title}: {stage.text.strip()}" if stage.text else stage.title
        return JobState("working", text, stage.share, transcript.run)

    def summaries(self, runs: Sequence[Run] | None = None) -> list[Summary]:
        """Newest first. A folder that can't be read counts as a failed run."""

        def read(run: Run) -> Summary:
            try:
                return run.summary().model_copy(update={"name": run.name})
            except SketchrayError as error:
                return Summary(name=run.name, status="failed", message=str(error))

        with ThreadPoolExecutor(1 if self.storage.is_local else 32) as pool:
            found = list(pool.map(read, Run.all(self.storage) if runs is None else runs))
        return sorted(found, key=lambda summary: -summary.created)

    def run(self, name: str) -> Run:
        """Any folder that the listing shows, even one whose name we wouldn't give."""
        found = next((run for run in Run.all(self.storage) if run.name == name), None)
        return found or Run.open(self.storage, name)

    def datasets(self) -> dict[Location, Manifest]:
        """The manifests of the cached datasets, and of those that runs use."""
        places = (self.storage / "datasets").children()
        users = {}  # of each dataset, one
        for run in Run.all(self.storage):
            with suppress(SketchrayError):
                users[run.record.dataset_id] = run
        places += filter(None, (run.find_dataset() for run in users.values()))
        found = {}
        for place in dict.fromkeys(places):
            with suppress(SketchrayError):
                found[place] = read_manifest(place)
        return found

    def stage(self, files: dict[str, bytes]) -> Location:
        """Put uploaded files where the cluster can read them. Returns their folder."""
        contents = sorted((name, hashlib.sha256(data).digest()) for name, data in files.items())
        folder = self.storage / "uploads" / hashlib.sha256(repr(contents).encode()).hexdigest()[:16]
        for name, data in files.items():
            file = folder / (PurePosixPath(name.replace("\\", "/")).name.lstrip(".") or "upload")
            if not file.exists():  # A new date would make it look like new data.
                file.write(data)
        return folder

    def recipe_of(self, run: Run) -> Location:
        """A recipe that trains the same again. The dataset already holds its reading options."""
        config = with_files_in(run.config(), run.code)
        text = as_recipe(config, "data", "max_cost", "price", "resources")
        return self.stage({f"{run.name}.yaml": text.encode()}) / f"{run.name}.yaml"
