"""Turn a command that would work here into a job that works on a cluster."""

import json
import os
import re
import shlex
import sys
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import typer

from app.jobs import entry
from app.jobs.api import STOP_SECONDS, JobsApi
from app.jobs.parcel import Parcel
from app.training import new_name
from trainers.errors import InputError, did_you_mean
from trainers.runs.run import Run
from trainers.storage import Location, default_storage

NOT_AS_JOBS = ("submit", "dashboard", "cluster")
NAMED = {
    "demo": "demo",
    "train": "run",
    "sweep": "sweep",
    "profile": "profile",
}  # the stems of their default names
INPUTS, OUTPUTS = ("data", "sources", "validation"), ("out", "probabilities", "folder")
TOO_LARGE_TO_COPY = ("prepare", "download")
# The local head may have been started long ago, from another shell. None of these is a secret.
PASSED_ON = ("AWS_ENDPOINT_URL", "AWS_PROFILE", "AWS_REGION", "SKETCHRAY_DOWNLOAD_URL")


@cache
def _commands() -> dict[str, Any]:
    from app.cli import build_cli

    return typer.main.get_group(build_cli()).commands  # type: ignore[return-value]


def parse_command(words: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command's name and its parameters."""
    name, *rest = words[1:] if words[0] == "sketchray" and len(words) > 1 else words
    known = [command for command in _commands() if command not in NOT_AS_JOBS]
    if name not in known:
        raise InputError(f"{name!r} can't be a job. {did_you_mean(name, known)}")
    try:
        return name, _commands()[name].make_context(name, rest).params
    except typer.TyperException as error:
        reason = getattr(error, "format_message", error.__str__)()
        raise InputError(f"{reason} See `sketchray {name} --help`.") from None


def as_words(name: str, given: dict[str, Any]) -> list[str]:
    """The reverse of `parse_command`."""
    arguments, options = [], []
    for parameter in _commands()[name].params:
        value = given.get(parameter.name)
        if value is None or value == parameter.default:
            continue
        for each in value if isinstance(value, list | tuple) else [value]:
            text = f"{each:.12g}" if isinstance(each, float) else str(each)
            if parameter.param_type_name == "argument":
                arguments.append(text)
            else:
                options += [parameter.opts[0]] + [text] * (each is not True)
    if any(argument.startswith("-") for argument in arguments):
        return [name, *options, "--", *arguments]
    return [name, *arguments, *options]


@dataclass
class Request:
    id: str
    name: str
    given: dict[str, Any]
    detached: bool
    parcel: Parcel = field(default_factory=Parcel)
    outputs: list[str] = field(default_factory=list)  # local paths

    @classmethod
    def of(
        cls,
        name: str,
        given: dict[str, Any],
        storage: str | None,
        as_json: bool = False,
        id: str | None = None,
        detached: bool = False,
    ) -> Self:
        if id is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,149}", id):
            raise InputError(f"{id!r} can't name a job. Use letters, digits, dots and hyphens.")
        given = given | {"address": None, "json": as_json}
        given["storage"] = storage and Location.of(storage).uri
        if name in NAMED:
            given["name"] = given.get("name") or id or new_name(NAMED[name])
            Run.named(default_storage(), given["name"])
        request = cls(id or f"{name}-{uuid.uuid4().hex[:10]}", name, given, detached)
        request._pack()
        return request

    @property
    def run_name(self) -> str | None:
        return self.given["name"] if self.name in (*NAMED, "resume") else None

    def send(self, api: JobsApi) -> None:
        if api.job(self.id):
            return
        given, variables = dict(self.given), {}
        if api.is_local_head:
            given["storage"] = given["storage"] or default_storage().uri
            variables = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        terms = entry.Terms(
            versions={name: version(name) for name in entry.MUST_MATCH},
            inputs=self._local_inputs(),
            outputs={} if api.is_local_head else {path: self._mark(path) for path in self.outputs},
            storage=None if api.is_local_head else self._marked_storage(),
            can_copy_back=not self.detached and self.name not in TOO_LARGE_TO_COPY,
        )
        words = as_words(self.name, given)
        variables |= {
            entry.VARIABLE: json.dumps(terms._asdict()).replace("$", r"\u0024"),  # Ray expands it.
            "RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS),  # Ray would allow 3 s to save.
        }
        api.submit(
            self.id,
            entrypoint=f"{_python()} -m {entry.__name__} {shlex.join(words)}",
            runtime_env={"working_dir": api.upload(self.parcel.archive()), "env_vars": variables},
            metadata={
                "command": shlex.join(words),
                "run": self.run_name or "",
                "storage": given["storage"] or "",
            },
        )

    def remove_marks(self) -> None:
        for path in filter(None, [*self.outputs, self.given["storage"]]):
            if Location.of(path).is_local:
                self._mark_for(path).unlink(missing_ok=True)

    def _pack(self) -> None:
        given, parcel = self.given, self.parcel
        adders = {"recipe": parcel.add_recipe, "space": parcel.add_space}
        for key, add in (adders | {"class_names": parcel.add_file}).items():
            given[key] = given.get(key) and add(given[key])
        given["assignments"] = [parcel.add_assignment(a) for a in given.get("assignments") or []]
        for key in INPUTS:
            given[key] = [_absolute(source) for source in given.get(key) or []]
        for key in OUTPUTS:
            if given.get(key) and (location := Location.of(given[key])).is_local:
                given[key] = location.uri
                self.outputs.append(location.uri)

    def _local_inputs(self) -> list[str]:
        return [path for key in INPUTS for path in self.given[key] if path.startswith("/")]

    def _marked_storage(self) -> tuple[str, str] | None:
        """A folder that isn't here must be meant as the cluster's own."""
        path = self.given["storage"]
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


def _absolute(source: str) -> str:
    if source.startswith("@") or ("://" in source and not source.startswith("file://")):
        return source
    return str(Path(source.removeprefix("file://")).expanduser().absolute())


def _python() -> str:
    """Our own environment where the head has it too, and else the head's `python`."""
    ours = shlex.quote(sys.executable)
    if sys.prefix == sys.base_prefix:
        return f'exec "$(command -v python || echo {ours})"'
    return f'exec "$(command -v {ours} || echo python)"'
