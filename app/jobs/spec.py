"""What a client tells its job. A job reads this before it has checked its libraries."""

from typing import NamedTuple

VARIABLE = "SKETCHRAY_JOB"  # holds the JobSpec, as JSON
MUST_MATCH = ("keras", "numba", "ray", "tensorflow")
OUTPUT_FIELDS = ("out", "probabilities", "folder")  # of a request


class JobSpec(NamedTuple):
    request: str  # as JSON
    versions: dict[str, str]  # the client's
    inputs: list[str]  # paths that the node must see
    outputs: dict[str, str]  # Each path has a marker file, which shows if the node shares its disk.
    storage: tuple[str, str] | None  # likewise
    can_copy_back: bool
    outbox: str | None = None  # a folder of the storage that the client can read
