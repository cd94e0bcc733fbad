"""Cut a survey into tasks, and read them side by side on this process's threads."""

from collections.abc import Iterator, Sequence

from trainers.data.chunks import Chunk, read_piece
from trainers.data.formats.base import Range
from trainers.data.streams import PIECE_BYTES
from trainers.data.survey import Survey
from trainers.malloc import keep_freed_memory
from trainers.prefetch import streamed_ahead

Task = list[tuple[int, Range]]  # pieces, each with the index of its input
CHUNKS_AHEAD = 16  # for each task, which is twice what a piece gives


def plan_tasks(survey: Survey, task_bytes: int = PIECE_BYTES) -> list[Task]:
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


def read_on_threads(survey: Survey, tasks: Sequence[Task], threads: int) -> Iterator[Chunk]:
    """In input order. Reading begins at this call, and the kernels release the GIL."""

    def read(task: Task) -> Iterator[Chunk]:
        for index, piece in task:
            yield from read_piece(survey, index, piece)

    keep_freed_memory()
    return streamed_ahead(map(read, tasks), threads, CHUNKS_AHEAD)
