"""Turn a command that would work here into a job that works on a cluster, and follow it."""

import re
import uuid
from typing import Any

from trainers.errors import InputError
from trainers.runs.run import Run
from trainers.storage import Location, default_storage

from ..data.outputs import STANDARD_OUTPUT
from ..jobs.connection import connect
from ..jobs.follow import follow
from ..jobs.request import Request
from ..jobs.working_dir import WorkingDir, absolute
from ..runs.launch import new_name
from .argv import Invocation
from .options import Common
from .result import Result

NAME_STEMS = {"demo": "demo", "train": "run", "sweep": "sweep", "profile": "profile"}
INPUTS, OUTPUTS = ("data", "sources", "validation"), ("out", "probabilities", "folder")
TOO_LARGE_TO_COPY = ("prepare", "download")


def run_as_job(
    invocation: Invocation, common: Common, detach: bool = False, id: str | None = None
) -> Result:
    request = request_for(invocation, common.chosen_storage, common.json, id, detach)
    api = connect(common.cluster_address, common.terminal)
    request.send(api)
    data, status = follow(api, request, common.terminal, detach)
    if not (detach and status == 0):
        return Result(data, None, status)
    run = request.run_name
    hint = f" Follow it with `sketchray logs -f {run}`, once it has begun." if run else ""
    return Result(data, f"The job {request.id} is running at {api.url}.{hint}")


def request_for(
    invocation: Invocation,
    storage: str | None,
    as_json: bool = False,
    id: str | None = None,
    detached: bool = False,
) -> Request:
    if id is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,149}", id):
        raise InputError(f"{id!r} can't name a job. Use letters, digits, dots and hyphens.")
    name, storage = invocation.name, Location.of(storage).uri if storage else None
    given: dict[str, Any] = invocation.given | {
        "address": None,
        "json": as_json,
        "storage": storage,
    }
    if name in NAME_STEMS:
        given["name"] = given.get("name") or id or new_name(NAME_STEMS[name])
        Run.named(default_storage(), given["name"])
    working_dir = _pack(given)
    given |= {key: list(map(absolute, given.get(key) or [])) for key in INPUTS}
    given |= {key: _output(given[key], working_dir) for key in OUTPUTS if given.get(key)}
    inputs = [*(path for key in INPUTS for path in given[key]), *working_dir.not_sent]
    return Request(
        id=id or f"{name}-{uuid.uuid4().hex[:10]}",
        words=Invocation(invocation.command, given).words(),
        working_dir=working_dir,
        run_name=given["name"] if name in (*NAME_STEMS, "resume") else None,
        storage=storage,
        inputs=[path for path in inputs if path.startswith("/")],
        outputs=[path for key in OUTPUTS if (path := given.get(key) or "").startswith("/")],
        can_copy_back=not detached and name not in TOO_LARGE_TO_COPY,
    )


def _pack(given: dict[str, Any]) -> WorkingDir:
    """Gather the small files that the command names, and have it name their copies."""
    files = WorkingDir()
    adders = {"recipe": files.add_recipe, "space": files.add_space, "class_names": files.add_file}
    for key, add in adders.items():
        given[key] = given.get(key) and add(given[key])
    given["assignments"] = [files.add_assignment(each) for each in given.get("assignments") or []]
    return files


def _output(text: str, sent: WorkingDir) -> str:
    if text in STANDARD_OUTPUT:
        raise InputError("A job's standard output is its log. Give --out the name of a file.")
    if (location := Location.of(text)) in sent.originals:  # The job sees only a copy of it.
        raise InputError(f"{location} is one of the files being read. Choose another --out.")
    return location.uri
