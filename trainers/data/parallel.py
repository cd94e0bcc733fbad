"""Read pieces side by side with Ray Data, and hand the chunks over in input order.

A chunk travels as one pickled row of a Ray dataset. That way Ray never splits or merges chunks,
and a file's error reaches the driver in order, as the message that it is.
"""

import pickle
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from trainers.data.chunks import Chunk, read_piece
from trainers.data.formats.base import Range
from trainers.data.streams import PIECE_BYTES
from trainers.data.survey import Survey
from trainers.errors import SketchrayError
from trainers.malloc import keep_freed_memory

Task = list[tuple[int, Range]]  # pieces, each with the index of its input


def read_in_parallel(survey: Survey, task_bytes: int = PIECE_BYTES) -> Iterator[Chunk]:
    yield from collect(as_ray_dataset(survey, task_bytes))


def as_ray_dataset(survey: Survey, task_bytes: int = PIECE_BYTES) -> ray.data.Dataset:
    configure()
    tasks = _plan_tasks(survey, task_bytes)
    return ray.data.read_datasource(_Pieces(survey, tasks), override_num_blocks=len(tasks))


def configure() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.execution_options.preserve_order = True
    context.target_max_block_size = 4 << 20


def collect(dataset: ray.data.Dataset) -> Iterator[Any]:
    for bundle in dataset.iter_internal_ref_bundles():
        for block in ray.get(list(bundle.block_refs)):
            yield from unwrap(block)


def wrap(item: object) -> pa.Table:
    return pa.table({"chunk": pa.array([pickle.dumps(item)], pa.large_binary())})


def unwrap(block: pa.Table) -> Iterator[Any]:
    """What `wrap` took. An error is raised."""
    for cell in block["chunk"] if len(block) else ():
        item = pickle.loads(cell.as_buffer())  # Only ever our own objects, never a user's file.
        if isinstance(item, SketchrayError):
            raise item
        yield item


def _plan_tasks(survey: Survey, task_bytes: int) -> list[Task]:
    """Small files share a task, since starting one costs more than reading them."""
    tasks: list[Task] = []
    filled = float(task_bytes)
    for index, item in enumerate(survey.inputs):
        pieces = item.reader.pieces()
        for piece in pieces:
            if filled >= task_bytes:
                tasks.append([])
                filled = 0
            tasks[-1].append((index, piece))
            filled += max(item.file.size, item.drawings * 400) / len(pieces)
    return tasks


def _read(survey: Survey, first: int, task: Task) -> Iterator[pa.Table]:
    keep_freed_memory()
    try:
        for index, piece in task:
            for chunk in read_piece(survey, index - first, piece):
                yield wrap(replace(chunk, input=index))
    except SketchrayError as error:
        yield wrap(error)


class _Pieces(ray.data.Datasource):
    def __init__(self, survey: Survey, tasks: list[Task]) -> None:
        super().__init__()
        self._survey, self._tasks = survey, tasks

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None, input_files=None)
        read_tasks = []
        for task in self._tasks:
            first, last = task[0][0], task[-1][0]  # A task carries only its own inputs.
            part = replace(self._survey, inputs=self._survey.inputs[first : last + 1])
            read_tasks.append(ray.data.ReadTask(partial(_read, part, first, task), unknown))
        return read_tasks
