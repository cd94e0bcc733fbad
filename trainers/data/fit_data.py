"""What `sketchray.fit` was given to train on, stored where the workers can read it.

It is a pickle whose large arrays lie beside it in files of their own. A node maps those, so its
workers share one copy.
"""

import mmap
import pickle
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from trainers import scratch
from trainers.storage import Location

MANIFEST, PICKLE = "sketchray-fit.json", "data.pkl"


class FitManifest(BaseModel):
    version: int = 1
    id: str
    samples: int  # in an epoch
    batch_size: int | None  # of a PyDataset
    arrays: int  # files


class FitData(NamedTuple):
    """Each of the first two is a PyDataset, or arrays as (x, y, sample_weight)."""

    training: Any
    validation: Any
    shuffle: bool
    class_weight: dict[int, float] | None
    initial_epoch: int
    steps_per_epoch: int | None
    validation_steps: int | None
    validation_batch_size: int | None
    validation_freq: int | list[int]


def fit_manifest(folder: Location) -> FitManifest | None:
    file = folder / MANIFEST
    return FitManifest.model_validate_json(file.read()) if file.is_file() else None


def write_fit_data(
    folder: Location, pickled: bytes, arrays: Sequence[memoryview], manifest: FitManifest
) -> None:
    for number, array in enumerate(arrays):
        (folder / f"{number}.array").write(array)  # type: ignore[arg-type]
    (folder / PICKLE).write(pickled)
    (folder / MANIFEST).write(manifest.model_dump_json().encode())


def read_fit_data(folder: Location, manifest: FitManifest) -> FitData:
    names = [f"{number}.array" for number in range(manifest.arrays)]
    local = folder.path if folder.is_local else _on_this_machine(folder, manifest.id, names)
    return pickle.loads((folder / PICKLE).read(), buffers=[_map(local / name) for name in names])


def _on_this_machine(folder: Location, id: str, names: Sequence[str]) -> Path:
    copy = scratch.cache_folder() / "datasets" / id
    copy.parent.mkdir(parents=True, exist_ok=True)
    with scratch.claimed(copy.with_suffix(".partial")) as partial:  # Other workers wait here.
        if not copy.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            for name in names:
                (folder / name).download(partial / name)
            partial.rename(copy)
    return copy


def _map(path: Path) -> mmap.mmap:
    """A dataset may shuffle its arrays in place, and that stays within the process."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
