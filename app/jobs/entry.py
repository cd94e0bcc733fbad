"""Where a submitted job begins: it checks the node against the client's terms, then runs.

Progress reaches the client as notices in the job's log. Output files go through the storage, and
through the log only if the client has no way to the storage. Until the versions are checked, this
imports only the standard library.
"""

import base64
import glob
import io
import json
import os
import runpy
import socket
import sys
import zipfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from ..console import notices

VARIABLE = "SKETCHRAY_JOB"
PROGRAM = "sketchray"
MUST_MATCH = ("keras", "numba", "ray", "tensorflow")


class Terms(NamedTuple):
    versions: dict[str, str]
    inputs: list[str]
    outputs: dict[str, str]  # each with the mark that the client has left near it
    storage: tuple[str, str] | None  # likewise
    can_copy_back: bool
    outbox: str | None = None  # a folder of the storage that the client can read


def main() -> None:
    terms = Terms(**json.loads(os.environ.pop(VARIABLE)))
    unshared = [path for path, mark in terms.outputs.items() if not Path(mark).exists()]
    why = _objection(terms, unshared)
    for mark in [*terms.outputs.values(), *(terms.storage or ())[1:]]:
        Path(mark).unlink(missing_ok=True)
    if why:
        _tell("refused", why)
        sys.exit(2)
    _tell("accepted", None)
    os.environ[notices.VARIABLE] = "1"

    from trainers import scratch

    with scratch.folder("job") as folder:
        stand_ins = {path: Path(folder, str(n), Path(path).name) for n, path in enumerate(unshared)}
        for path, stand_in in stand_ins.items():
            _tell("alias", [str(stand_in), path])
        sys.argv[1:] = [str(stand_ins.get(word, word)) for word in sys.argv[1:]]
        try:
            runpy.run_module(PROGRAM, run_name="__main__")
        finally:
            for path, stand_in in stand_ins.items():
                _send_back(path, stand_in.parent, terms.outbox)


def _objection(terms: Terms, unshared: list[str]) -> str | None:
    here = f"The cluster's node {socket.gethostname()}"
    for name, theirs in terms.versions.items():
        ours = next((found.version for found in metadata.distributions(name=name)), None)
        if not ours or ours.split(".")[:2] != theirs.split(".")[:2]:
            return (
                f"{here} has {f'{name} {ours}' if ours else f'no {name}'} in {sys.executable}, and "
                f"this Sketchray needs {theirs}. Install the same Sketchray on every node."
            )
    remedy = "Use a bucket (s3:// or gs://), or a folder that the nodes mount."
    for path in terms.inputs:
        file = path.rpartition(":")[0] if ".npz:" in path else path
        if not Path(file).exists() and not glob.glob(file, recursive=True):  # noqa: PTH207
            return f"{here} can't see {path}. Check the path, or move the data. {remedy}"
    if terms.storage and not Path(terms.storage[1]).exists():
        return f"{here} doesn't share the storage {terms.storage[0]}. {remedy}"
    if unshared and not terms.can_copy_back:
        return (
            f"{here} can't write to {unshared[0]}, and datasets and the outputs of detached jobs "
            f"aren't copied back. {remedy}"
        )
    return None


def _send_back(path: str, folder: Path, outbox: str | None) -> None:
    from trainers.storage import Location

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in filter(Path.is_file, folder.rglob("*")):
            archive.write(file, file.relative_to(folder))
    if outbox:
        (stored := Location(outbox) / f"{folder.name}.zip").write(buffer.getvalue())
        _tell("stored", [path, stored.name])
    else:
        _tell("files", [path, base64.b64encode(buffer.getvalue()).decode()])


def _tell(kind: str, value: object) -> None:
    print(notices.encode(kind, value), flush=True)


if __name__ == "__main__":
    main()
