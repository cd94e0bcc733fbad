"""Where Ray Train's workers begin. The driver imports this too, so TensorFlow is imported late."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from trainers.runs.run import Attempt


def train_worker(attempt: Attempt) -> None:
    with _never_collected():
        from trainers.training.worker import work
    import ray

    work(attempt, ray.get_runtime_context().get_node_id())


def rehearsal_worker(attempts: Sequence[Attempt]) -> None:
    with _never_collected():
        from trainers.training.worker import rehearse

    rehearse(attempts)


@contextmanager
def _never_collected() -> Iterator[None]:
    """Importing TensorFlow makes so many objects that each full collection takes 0.3 s."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
