"""Validation across all workers, in which each drawing counts exactly once."""

from collections.abc import Callable

import numpy as np

from trainers import scores
from trainers.data import Batches
from trainers.data.batches import Share
from trainers.training.feed import prefetched
from trainers.training.replicas import Replicas
from trainers.training.step import Step


def validate(
    replicas: Replicas, step: Step, batches: Batches, threads: int, beat: Callable[[], None]
) -> np.ndarray:
    """The `scores.judge` row of every drawing, on every rank. All ranks must meet here.

    Each worker fills in its own rows of a table of zeros, and the all-reduce joins the tables.
    """

    def draw(index: int) -> list[Share]:
        return [batches.share(index, replica, replicas.count) for replica in replicas.local]

    judged = np.zeros((batches.drawings, 4), np.float32)
    for index, shares in enumerate(prefetched(draw, range(len(batches)), threads)):
        outputs = step.logits([share.images for share in shares])
        for replica, share, logits in zip(replicas.local, shares, outputs, strict=True):
            real = share.weights > 0
            rows = batches.rows(index)[replica :: replicas.count]
            judged[rows] = scores.judge(logits[real], share.labels[real])
        beat()
    return replicas.sum(judged)
