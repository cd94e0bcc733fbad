"""`train`, `sweep`, `open` and `runs`."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd

from trainers import scratch
from trainers.runs import profile as stored_profile
from trainers.runs import run as stored_run
from trainers.runs import sweep as stored_sweep
from trainers.storage import Location, default_storage

from ..runs import manage
from ..runs.launch import new_name
from .command import words_for
from .handles import Paths, Profile, Run, Sweep
from .pickling import pickled_code

Storage = str | os.PathLike[str] | Location | None


def train(data: Paths, *, wait: bool = True, verbose: bool = True, **flags: Any) -> Run:
    """Everything that `sketchray train` does. Keywords are its flags, and `set` has config keys.

    `model` may also be a Keras model or a function that builds one, `encoding` a function that
    draws, and `callbacks` a list of Keras's. An interrupt stops the run, which saves first.
    """
    flags = with_name_and_storage(flags, "run")
    run = Run(stored_run.Run.named(flags["storage"], flags["name"]), flags.get("address"), verbose)
    if isinstance(callbacks := flags.get("callbacks"), list | tuple):
        run.callbacks = callbacks
    with as_files(flags) as flags:
        return run.launch(words_for("train", data=data, **flags), wait)


def sweep(data: Paths, *, wait: bool = True, verbose: bool = True, **flags: Any) -> Sweep:
    """As `train`, for `sketchray sweep`. `space` may be a dictionary."""
    flags = with_name_and_storage(flags, "sweep")
    stored = stored_sweep.Sweep.named(flags["storage"], flags["name"]).run
    with as_files(flags) as flags:
        words = words_for("sweep", data=data, **flags)
        return Sweep(stored, flags.get("address"), verbose).launch(words, wait)


def open(name: str, storage: Storage = None, address: str | None = None) -> Run | Sweep | Profile:
    """A run, a sweep or a profile, wherever it was made."""
    place = Location.of(storage or default_storage())
    if found := stored_sweep.Sweep.find(place, name):
        return Sweep(found.run, address)
    if manage.is_saved_profile(place, name):
        return Profile(stored_profile.Profile.read(stored_profile.profile_file(place, name)))
    return Run(stored_run.Run.open(place, name), address)


def runs(storage: Storage = None) -> pd.DataFrame:
    """A row for each run, oldest first, with a column for each metric."""
    keys = ["name", "status", "step", "workers", "samples_per_s", "cost", "created"]
    summaries = (
        run.summary() for run in stored_run.Run.all(Location.of(storage or default_storage()))
    )
    rows = [{key: getattr(each, key) for key in keys} | (each.metrics or {}) for each in summaries]
    table = pd.DataFrame(rows or None, columns=None if rows else keys)
    table["created"] = pd.to_datetime(table["created"], unit="s", utc=True)
    return table.sort_values("created", ignore_index=True)


def with_name_and_storage(flags: dict[str, Any], stem: str) -> dict[str, Any]:
    storage = Location.of(flags.get("storage") or default_storage())
    return flags | {"name": flags.get("name") or new_name(stem), "storage": storage}


@contextmanager
def as_files(flags: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The flags, with each Python object as a file. A run makes its own copies of them."""
    flags, keys = dict(flags), dict(flags.get("set") or {})
    with scratch.folder("python") as folder:
        model = flags.get("model")
        for key in ("model", "encoding", "callbacks"):
            value = flags.pop(key, None)
            if callable(value) or (
                isinstance(value, Sequence) and value and not isinstance(value, str)
            ):
                data = pickled_code(value, f"The {key}", model if key == "callbacks" else None)
                (value := folder / f"{key}.pkl").write_bytes(data)
            keys = ({key: value} if value else {}) | keys
        if isinstance(space := flags.get("space"), dict):
            flags["space"] = folder / "space.yaml"
            flags["space"].write_text(json.dumps(space))
        yield flags | {"set": keys}
