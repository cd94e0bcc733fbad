"""A command's finished words and files, sent to a cluster as a job."""

import json
import os
import shlex
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from trainers.storage import Location, default_storage

from ..cluster import local
from ..cluster.session import nccl_settings
from ..runs import tracking
from . import entry
from .api import STOP_SECONDS, JobsApi
from .working_dir import WorkingDir

# The local head may have been started long ago, from another shell. None of these is a secret.
PASSED_ON = (
    "AWS_ENDPOINT_URL",
    "AWS_PROFILE",
    "AWS_REGION",
    "SKETCHRAY_DOWNLOAD_URL",
    "STORAGE_EMULATOR_HOST",
)


@dataclass(frozen=True)
class Request:
    id: str
    words: list[str]  # with paths that hold on the cluster
    working_dir: WorkingDir
    run_name: str | None
    storage: str | None  # None for the cluster's own
    inputs: list[str]  # local paths
    outputs: list[str]  # likewise
    can_copy_back: bool

    def send(self, api: JobsApi) -> None:
        if api.job(self.id):
            return
        storage, variables = self.storage, nccl_settings()
        variables |= {name: os.environ[name] for name in tracking.VARIABLES if name in os.environ}
        if api.is_local_head:
            variables = {k: v for k, v in variables.items() if k not in local.ENVIRONMENT}
            variables |= {name: os.environ[name] for name in PASSED_ON if name in os.environ}
            variables["SKETCHRAY_STORAGE"] = storage = storage or default_storage().uri
        terms = entry.Terms(
            versions={name: version(name) for name in entry.MUST_MATCH},
            inputs=self.inputs,
            outputs={} if api.is_local_head else {path: self._mark(path) for path in self.outputs},
            storage=None if api.is_local_head else self._marked_storage(),
            can_copy_back=self.can_copy_back,
            outbox=self.outbox.uri if self.outbox else None,
        )
        variables |= {
            entry.VARIABLE: json.dumps(terms._asdict()).replace("$", r"\u0024"),  # Ray expands it.
            "RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS),  # Ray would allow 3 s to save.
        }
        command, files = shlex.join(self.words), api.upload(self.working_dir.archive())
        api.submit(
            self.id,
            entrypoint=f"{_python()} -m {entry.__name__} {command}",
            runtime_env={"working_dir": files, "env_vars": variables},
            metadata={"command": command, "run": self.run_name or "", "storage": storage or ""},
        )

    @property
    def outbox(self) -> Location | None:
        """Where the job leaves outputs for us, if we can reach its storage."""
        storage = Location(self.storage) if self.storage else None
        if storage and (not storage.is_local or storage.path.is_dir()):
            return storage / f".outputs-{self.id}"
        return None

    def remove_marks(self) -> None:
        for path in filter(None, [*self.outputs, self.storage]):
            if Location.of(path).is_local:
                self._mark_for(path).unlink(missing_ok=True)

    def _marked_storage(self) -> tuple[str, str] | None:
        """A folder that isn't here must be meant as the cluster's own."""
        path = self.storage
        return (path, self._mark(path)) if path and Path(path).is_dir() else None

    def _mark(self, path: str) -> str:
        """Leave a file near `path`. A job that can see it shares that disk with us."""
        mark = self._mark_for(path)
        Location(str(mark)).write(b"")
        return str(mark)

    def _mark_for(self, path: str) -> Path:
        inside = [] if path in self.outputs else [Path(path)]  # An output must stay empty.
        folder = next(each for each in (*inside, *Path(path).parents) if each.is_dir())
        return folder / f".sketchray-{self.id}"


def _python() -> str:
    """Our own environment where the head has it too, and else the head's `python`."""
    ours = shlex.quote(sys.executable)
    if sys.prefix == sys.base_prefix:
        return f'exec "$(command -v python || echo {ours})"'
    return f'exec "$(command -v {ours} || echo python)"'
