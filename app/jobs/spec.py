"""What a client tells its job. A job reads this before it has checked its libraries."""

import platform
from importlib import metadata
from typing import NamedTuple

VARIABLE = "SKETCHRAY_JOB"  # holds the JobSpec, as JSON
# In their minor version. Python must, because functions from `fit` travel as bytecode.
MUST_MATCH = ("python", "keras", "numba", "ray", "tensorflow")
CALLBACK_FILES = "."  # names, among a job's outputs, the files that its callbacks wrote


class JobSpec(NamedTuple):
    request: str  # as JSON
    versions: dict[str, str]  # the client's
    inputs: list[str]  # paths that the node must see
    outputs: dict[str, str]  # Each path has a marker file, which shows if the node shares its disk.
    storage: tuple[str, str] | None  # likewise
    can_copy_back: bool
    outbox: str | None = None  # a folder of the storage that the client can read


def installed_version(name: str) -> str | None:
    """Return the version of Python or of a library, or None if it isn't installed."""
    if name == "python":
        return platform.python_version()
    return next((found.version for found in metadata.distributions(name=name)), None)
