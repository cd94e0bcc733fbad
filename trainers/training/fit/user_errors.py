"""Bring an error of the user's code back from a worker, with its own type and traceback."""

import pickle
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from trainers.errors import SketchrayError, WorkerLost
from trainers.runs.run import Attempt
from trainers.training import callback_state


class WorkerTraceback(Exception):
    """The cause of an error that is raised again in the caller. Its text is the worker's stack."""


@contextmanager
def saving_errors(attempt: Attempt, rank: int) -> Iterator[None]:
    """Store what the block raises, unless Sketchray raised it itself."""
    try:
        yield
    except (SketchrayError, WorkerLost):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [(frame.filename, frame.lineno, frame.name, None) for frame in frames]
        with suppress(Exception):  # It may hold what has no pickle. The run's message remains.
            stored = pickle.dumps((callback_state.dumps(error), places))
            (attempt.errors / f"{rank:04}.pkl").write(stored)
        raise


def saved_error(attempt: Attempt, classes: Mapping[str, type]) -> Exception | None:
    """Return the error of the lowest rank that had one. `classes` are the user's, by name."""
    for file in attempt.errors.children():
        with suppress(Exception):  # Its class may take other arguments than it stores.
            pickled, places = pickle.loads(file.read())
            error = callback_state.loads(pickled, classes)
            # The lines are looked up here, where a notebook's cells are known.
            stack = "".join(traceback.StackSummary.from_list(places).format())
            error.__cause__ = WorkerTraceback(f"on worker {int(file.name[:4])}:\n{stack}")
            return error
    return None
