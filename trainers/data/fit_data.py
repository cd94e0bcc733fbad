"""What `sketchray.fit` was given to train on, stored where the workers can read it.

It is a pickle whose large arrays lie beside it in files of their own. A node maps those, so its
workers share one copy.
"""

import mmap
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, JsonValue

from trainers import scratch
from trainers.storage import Location, check_version

VERSION = 2
MANIFEST = "sketchray-fit.json"
PICKLE = "data.pkl"
FEED_ADDRESS = "feed.json"


class FitManifest(BaseModel):
    version: int = VERSION
    id: str
    samples: int  # in an epoch, or in one batch if the data doesn't tell its length
    batch_size: int | None  # if the data comes in batches of its own
    arrays: int  # files
    builds_model: bool = False  # A sweep's trials each call `build`.
    is_streamed: bool = False  # The process that called `fit` must be there, to read the data.
    arguments: dict[str, JsonValue] = Field(default_factory=dict)  # of `fit`, for people to read
    settings: dict[str, JsonValue] = Field(default_factory=dict)  # of the caller's process
    has_tf_seed: bool = True  # whether the caller has set TensorFlow's global seed
    tuned: list[str] = Field(default_factory=list)  # the arguments of `fit` in a sweep's space


@dataclass(frozen=True)
class Streamed:
    """Stands in for a tf.data.Dataset or a generator, which stays with the caller."""

    batches_per_epoch: int | None


class FeedAddress(BaseModel):
    """Where a batch server listens."""

    host: str
    port: int
    key: str


class FitData(NamedTuple):
    """Stored pickles hold these fields by position, so a new one goes last, with a default."""

    training: Any  # a PyDataset, `Streamed`, or arrays as (x, y, sample_weight)
    validation: Any  # likewise, or None
    shuffle: bool
    class_weight: dict[int, float] | None
    initial_epoch: int
    steps_per_epoch: int | None
    validation_steps: int | None
    validation_batch_size: int | None
    validation_freq: int | list[int]
    callbacks: Sequence[Any] = ()
    verbose: int | str = 0
    example: Any = None  # a batch, on which the step is tried
    validation_example: Any = None
    has_stateful_dataset: bool = False  # Making one of a PyDataset's batches changes the dataset.
    build: Any = None  # returns the compiled model, if the manifest `builds_model`
    make_callbacks: Any = None  # returns a trial's callbacks, in place of `callbacks`


def fit_manifest(folder: Location) -> FitManifest | None:
    """Return None if the folder holds no data of a `fit`."""
    file = folder / MANIFEST
    if not file.is_file():
        return None
    values = file.read_json()
    check_version(values, VERSION, str(file))
    return FitManifest.model_validate(values)


def feed_address(folder: Location) -> FeedAddress | None:
    file = folder / FEED_ADDRESS
    return FeedAddress.model_validate_json(file.read()) if file.is_file() else None


def write_feed_address(folder: Location, address: FeedAddress) -> None:
    """Its key lets a reader run code in the server's process, so other users are shut out first."""
    if folder.is_local:
        with suppress(PermissionError):  # Some disks, such as exFAT, have no modes.
            folder.path.chmod(0o700)
    (folder / FEED_ADDRESS).write(address.model_dump_json().encode())


def write_fit_data(
    folder: Location, pickled: bytes, arrays: Sequence[memoryview], manifest: FitManifest
) -> None:
    for number, array in enumerate(arrays):
        (folder / f"{number}.array").write(array)  # type: ignore[arg-type]
    (folder / PICKLE).write(pickled)
    (folder / MANIFEST).write(manifest.model_dump_json().encode())


def read_pickle(
    folder: Location, manifest: FitManifest, run: str, barrier: Callable[[], None]
) -> tuple[bytes, list[mmap.mmap]]:
    """Return the pickle, and its large arrays mapped into memory.

    From a bucket, one worker of each node downloads the arrays. Once all have mapped them and
    passed the `barrier`, it unlinks them, so that nothing stays on the node when the workers end.
    """
    names = [f"{number}.array" for number in range(manifest.arrays)]
    pickled = (folder / PICKLE).read()
    if folder.is_local:
        return pickled, [_map(folder.path / name) for name in names]

    copy = scratch.cache_folder() / "datasets" / f"{manifest.id}-{run}"
    with ExitStack() as until_mapped:
        with scratch.claimed(copy.with_name(f"{copy.name}.turn")):  # The other workers wait here.
            if scratch.is_unclaimed(copy):
                until_mapped.enter_context(scratch.claimed(copy)).mkdir(parents=True, exist_ok=True)
                for name in names:
                    (folder / name).download(copy / name)
        arrays = [_map(copy / name) for name in names]
        barrier()
    return pickled, arrays


def _map(path: Path) -> mmap.mmap:
    """A dataset may shuffle its arrays in place, and that stays within the process."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
