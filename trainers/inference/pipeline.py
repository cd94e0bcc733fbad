"""Prediction and evaluation as Ray Data pipelines, with the models in a pool of actors."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data

from trainers.data import parallel
from trainers.data.chunks import Chunk
from trainers.data.survey import Survey
from trainers.data.tasks import plan_tasks
from trainers.errors import SketchrayError
from trainers.inference.scoring import Guesser, Judge


def predict(guesser: Guesser, survey: Survey, workers: int) -> Iterator[Chunk]:
    return _in_actors(
        guesser, parallel.as_ray_dataset(survey, plan_tasks(survey, 4 << 20)), workers
    )


def evaluate(judge: Judge, tasks: Iterable[Any], workers: int) -> Iterator[np.ndarray]:
    parallel.configure()
    rows = [parallel.wrap(task).to_pylist()[0] for task in tasks]
    ranges = ray.data.from_items(rows, override_num_blocks=min(len(rows), 1000))
    return _in_actors(judge, ranges, workers)


def _in_actors(work: Guesser | Judge, dataset: ray.data.Dataset, workers: int) -> Iterator[Any]:
    results = dataset.map_batches(
        _Actor,
        fn_constructor_args=(work,),
        batch_format="pyarrow",
        # A row is a whole chunk. With GPUs, Ray refuses to go without a size.
        batch_size=1 if work.models.gpus else None,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=0,  # On a cluster that is full, they share a CPU rather than wait.
        num_gpus=work.models.gpus,
        accelerator_type=work.models.resources.accelerator_type,
    )
    return parallel.collect(results)


class _Actor:
    def __init__(self, work: Guesser | Judge) -> None:
        self._work = work

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        try:
            yield from map(parallel.wrap, map(self._work, parallel.unwrap(block)))
        except SketchrayError as error:
            yield parallel.wrap(error)
