"""Prediction and evaluation as Ray Data pipelines, with the model in a pool of actors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data

from trainers import scores
from trainers.config import Resources
from trainers.data import Dataset, parallel
from trainers.data.arrays import from_arrow
from trainers.data.chunks import Chunk
from trainers.data.manifest import Split
from trainers.data.survey import Survey
from trainers.errors import SketchrayError
from trainers.ray_worker import loading_tensorflow
from trainers.runs.run import Run
from trainers.storage import Location
from trainers.strokes.packed import Packed

ROWS_PER_TASK = 4096


@dataclass(frozen=True)
class Pool:
    """Which models to load, and on what."""

    runs: Sequence[Run]
    best: bool
    flip: bool
    resources: Resources
    workers: int
    cpus: float
    gpus: float

    def map(self, dataset: ray.data.Dataset, actor: type, *arguments: Any) -> ray.data.Dataset:
        return dataset.map_batches(
            actor,
            fn_constructor_args=(self, *arguments),
            batch_format="pyarrow",
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(size=self.workers),
            num_cpus=0,  # Reading is light, but it would never start if the actors held every CPU.
            num_gpus=self.gpus,
            accelerator_type=self.resources.accelerator_type,
        )


def predict(pool: Pool, survey: Survey, in_full: bool) -> Iterator[Chunk]:
    """Every chunk in order, with a column `guesses`.

    It holds the numbers of the best three classes, or `in_full` the log-probability of each.
    """
    return parallel.collect(pool.map(parallel.as_ray_dataset(survey, 4 << 20), _Guesser, in_full))


def evaluate(
    pool: Pool, dataset: Location, id: str, sizes: dict[Split, int], classes: np.ndarray
) -> Iterator[np.ndarray]:
    """`scores.judge` rows for whole splits. The dataset's class n is the models' `classes[n]`."""
    tasks = [
        {"split": split, "start": start, "stop": min(start + ROWS_PER_TASK, size)}
        for split, size in sizes.items()
        for start in range(0, size, ROWS_PER_TASK)
    ]
    parallel.configure()
    ranges = ray.data.from_items(tasks, override_num_blocks=min(len(tasks), 1000))
    return parallel.collect(pool.map(ranges, _Judge, dataset, id, classes))


class _Actor:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    @cached_property
    def predictor(self) -> Any:
        """Loaded on first use, where an error can travel to the driver as a message."""
        with loading_tensorflow():
            from trainers.inference.predictor import Predictor
            from trainers.training.devices import set_up_devices

        set_up_devices(self._pool.resources, self._pool.cpus, self._pool.gpus)
        return Predictor(*self._pool.runs, flip=self._pool.flip, best=self._pool.best)

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        try:
            yield from map(parallel.wrap, self.results(block))
        except SketchrayError as error:
            yield parallel.wrap(error)

    def results(self, block: pa.Table) -> Iterator[Any]:
        raise NotImplementedError


class _Guesser(_Actor):
    def __init__(self, pool: Pool, in_full: bool) -> None:
        super().__init__(pool)
        self._in_full = in_full

    def results(self, block: pa.Table) -> Iterator[Chunk]:
        for chunk in parallel.unwrap(block):
            good = chunk.column("problem") == 0
            # A row that can't be read scores every class alike.
            logits = np.zeros((len(good), len(self.predictor.classes)), np.float32)
            strokes = Packed(*from_arrow(chunk.table["strokes"].filter(pa.array(good))))
            logits[good] = self.predictor.log_probabilities(strokes)
            best = scores.log_softmax(logits) if self._in_full else scores.top_three(logits)
            guesses = pa.FixedSizeListArray.from_arrays(best.ravel(), best.shape[1])
            chunk.table = chunk.table.drop_columns("strokes").append_column("guesses", guesses)
            yield chunk


class _Judge(_Actor):
    def __init__(self, pool: Pool, dataset: Location, id: str, classes: np.ndarray) -> None:
        super().__init__(pool)
        self._location, self._id, self._classes = dataset, id, classes

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.with_id(self._location, self._id)

    def results(self, block: pa.Table) -> Iterator[np.ndarray]:
        for task in block.to_pylist():
            rows = np.arange(task["start"], task["stop"])
            drawings, labels = self.dataset.take(task["split"], rows)
            yield scores.judge(self.predictor.log_probabilities(drawings), self._classes[labels])
