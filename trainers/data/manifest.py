"""A dataset's manifest, which marks it as finished. Reading one needs no kernel."""

import hashlib
import re
from typing import Any, Literal, NotRequired

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from trainers.data.fit_data import fit_manifest
from trainers.errors import InputError
from trainers.storage import Location, check_version

VERSION = 1
READERS = 2  # Raise it when some file gives other drawings or labels than before.
MANIFEST, REJECTED = "sketchray-dataset.json", "rejected.csv"

Split = Literal["train", "validation"]
SPLITS: tuple[Split, Split] = ("train", "validation")


class Report(TypedDict):
    """What reading the sources found. `inspect` prints this much."""

    drawings: int
    classes: int
    rejected: int
    duplicates: int
    digest: str
    class_counts: dict[str, int]
    ruined_keys: int
    formats: dict[str, int]  # how many files of each
    skipped: list[str]  # a sentence for each file that was passed over
    absent_classes: list[str]


class Checksum(TypedDict):
    bytes: int
    sha256: str


class Layout(TypedDict):
    splits: dict[Split, int]
    shards: list[str]
    files: dict[str, Checksum]


class Manifest(Report, Layout):
    version: int
    class_names: list[str]
    id: str
    options: dict[str, Any]
    fingerprint: str  # of the sources and the options
    sources: NotRequired[list[str]]
    readers: NotRequired[int]  # absent in 0.1.0


_CHECKER = TypeAdapter(Manifest)


def is_dataset(location: Location) -> bool:
    return (location / MANIFEST).is_file()


def is_dataset_file(name: str) -> bool:
    """Whether a finished or half-built dataset has a file of this name."""
    pattern = r"\d{5}\.shard|(train|validation)\.(index|weights)|pending"
    pattern += r"|\d+\.array|(data|model|callbacks)\.pkl|sketchray-fit\.json"  # of `fit`
    return name in (MANIFEST, REJECTED) or bool(re.fullmatch(pattern, name))


def id_at(location: Location) -> str | None:
    """None unless there is a dataset, or the data of `fit`, whose manifest is whole."""
    try:
        return read_manifest(location)["id"]
    except InputError:
        return found.id if (found := fit_manifest(location)) else None


def damaged(location: Location, what: str) -> InputError:
    return InputError(f"The dataset {location} is damaged: {what}. Delete it and prepare it again.")


def read_manifest(location: Location) -> Manifest:
    if not is_dataset(location):
        raise InputError(
            f"{location} is not a prepared dataset. Make one with "
            "`sketchray prepare SOURCE --out DATASET`."
        )
    try:
        values = (location / MANIFEST).read_json()
        check_version(values, VERSION, f"The dataset {location}")
        manifest = _CHECKER.validate_python(values)
        if manifest["id"] != content_id(manifest["class_names"], manifest):
            raise ValueError("wrong id")
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(location, f"{MANIFEST} is not as it was written") from error
    return manifest


def content_id(class_names: list[str], layout: Layout) -> str:
    """Equal for two datasets only if they give the same batches."""
    content = [class_names, layout["splits"], layout["shards"], layout["files"]]
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:32]
