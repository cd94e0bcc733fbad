"""Checkpoints. One counts only if its manifest is there and its checksum is right."""

import hashlib
import io
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainers.runs.records import Damaged, Record
from trainers.storage import Location

KEPT = 2  # the latest, and the one to fall back on; the best is kept besides


class Position(Record):
    """Where training stands. Sample order, augmentation and dropout all follow from `step`."""

    step: int = 0
    seconds: float = 0.0
    loss_scale: float = 2.0**15
    steps_at_scale: int = 0
    rate: float | None = None  # as a callback has set it
    metrics: dict[str, float] | None = None  # of these very weights, if they were validated


class Manifest(Position):
    sha256: str
    workers: int = 1  # with an optimizer of their own, as under `sync=N`


class Arrays(NamedTuple):
    model: list[np.ndarray]
    optimizer: list[np.ndarray]
    callbacks: Sequence[np.ndarray] = ()


@dataclass(frozen=True)
class Checkpoints:
    folder: Location

    @staticmethod
    def origin(name: str) -> tuple[int, int]:
        """The attempt and the step."""
        attempt, step = name.split("-")
        return int(attempt), int(step)

    def names(self) -> list[str]:
        """Oldest first, with any that were cut short."""
        return [c.name for c in self.folder.children() if re.fullmatch(r"\d+-\d+", c.name)]

    def save(self, attempt: int, position: Position, arrays: Arrays, workers: int = 1) -> str:
        """With several `workers`, each of the others adds its own optimizer by `save_optimizer`."""
        name, data = _name(attempt, position.step), _encode(arrays)
        manifest = Manifest(
            **position.model_dump(), sha256=_digest(position, data), workers=workers
        )
        (self.folder / name / "state.npz").write(data)
        manifest.write(self.folder / name / "manifest.json")
        self._prune(name)
        return name

    def save_optimizer(self, attempt: int, step: int, rank: int, state: list[np.ndarray]) -> None:
        self._optimizer_file(_name(attempt, step), rank).write(_encode(Arrays([], state)))

    def load(self, name: str, rank: int = 0) -> tuple[Position, Arrays]:
        """A rank that the checkpoint didn't have takes over the optimizer of one that it had."""
        manifest, data = self._read(name)
        arrays = _decode(data)
        if owner := rank % manifest.workers:
            arrays = arrays._replace(optimizer=self._optimizer(name, owner))
        return Position(**manifest.model_dump(exclude={"sha256", "workers"})), arrays

    def latest(self, passed_over: Callable[[str], None] = lambda why: None) -> str | None:
        """The newest that is whole."""
        for name in reversed(self.names()):
            try:
                for rank in range(1, self._read(name)[0].workers):
                    self._optimizer(name, rank)
                return name
            except Damaged as error:
                passed_over(str(error))
        return None

    def best(self) -> str | None:
        """The one with the highest validation MAP@3."""
        return _best(self._manifests(self.names()))

    def discard_after(self, name: str | None) -> None:
        """Remove damaged checkpoints newer than `name`, so that they never count as a fallback."""
        for other in self.names():
            if name is None or other > name:
                (self.folder / other).delete()

    def _read(self, name: str) -> tuple[Manifest, bytes]:
        try:
            manifest = Manifest.read(self.folder / name / "manifest.json")
            data = (self.folder / name / "state.npz").read()
        except FileNotFoundError as error:
            raise Damaged(f"Checkpoint {name} was cut short.") from error
        if _digest(manifest, data) != manifest.sha256:
            raise Damaged(f"Checkpoint {name} doesn't match its checksum.")
        return manifest, data

    def _optimizer_file(self, name: str, rank: int) -> Location:
        return self.folder / name / f"optimizer-{rank}.npz"

    def _optimizer(self, name: str, rank: int) -> list[np.ndarray]:
        try:
            return _decode(self._optimizer_file(name, rank).read()).optimizer  # Zip has checksums.
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile) as error:
            raise Damaged(f"Checkpoint {name} lacks a whole part from worker {rank}.") from error

    def _manifests(self, names: list[str]) -> dict[str, Manifest]:
        found = {name: Manifest.find(self.folder / name / "manifest.json") for name in names}
        return {name: manifest for name, manifest in found.items() if manifest}

    def _prune(self, newest: str) -> None:
        manifests = self._manifests(names := self.names())
        keep = {*[name for name in manifests if name <= newest][-KEPT:], _best(manifests)}
        for name in names:
            if name < newest and name not in keep:
                (self.folder / name).delete()


def _best(manifests: dict[str, Manifest]) -> str | None:
    """A run of `fit` goes by its validation loss."""
    scores = {
        name: metrics["map3"] if "map3" in metrics else -metrics["val_loss"]
        for name, each in manifests.items()
        if (metrics := each.metrics) and metrics.keys() & {"map3", "val_loss"}
    }
    return max(reversed(scores), key=scores.__getitem__, default=None)


def _name(attempt: int, step: int) -> str:
    return f"{attempt:04}-{step:010}"


def _encode(arrays: Arrays) -> bytes:
    named = {
        f"{part}/{index:05}": array
        for part, values in arrays._asdict().items()
        for index, array in enumerate(values)
    }
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **named)
    return buffer.getvalue()


def _decode(data: bytes) -> Arrays:
    with np.load(io.BytesIO(data), allow_pickle=False) as saved:
        keys = sorted(saved.files)
        return Arrays(*([saved[k] for k in keys if k.startswith(part)] for part in Arrays._fields))


def _digest(position: Position, data: bytes) -> str:
    digest = hashlib.sha256(data)
    digest.update(repr((position.step, position.seconds, position.loss_scale)).encode())
    return digest.hexdigest()
