"""Draw this worker's slices ahead of time, on threads."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from trainers.data import Batches
from trainers.strokes.keyed import derive_key
from trainers.training.replicas import Replicas

_DROPOUT = 2


class Feed:
    """A global batch is cut into shares, each no larger than `micro_batch_size`.

    Each replica takes an equal number of shares, one after another.
    """

    def __init__(self, replicas: Replicas, batches: Batches, micro_batch_size: int) -> None:
        self._replicas, self._batches = replicas, batches
        self._parts = parts_of_a_step(batches.batch_size, replicas.count, micro_batch_size)

    def slice(self, step: int, alone: bool = False) -> tuple[list[Any], int]:
        """The arguments of each part of a step, and how many real drawings they hold.

        The drawings' weights add up to 1 over all workers, or with `alone` within this one.
        """
        replicas, batches = self._replicas, self._batches
        indices = [
            [part * replicas.count + r for r in replicas.local] for part in range(self._parts)
        ]
        shares = {
            i: batches.share(step, i, self._parts * replicas.count)
            for part in indices
            for i in part
        }
        drawings = sum(int(share.weights.sum()) for share in shares.values())
        total = np.float32(max(drawings, 1) if alone else batches.count(step))

        def arguments(index: int, device: str) -> Any:
            share, key = shares[index], int(derive_key(batches.seed, step, _DROPOUT, index))
            seed = np.array([key >> 34, key & 0x3FFFFFFF], np.int64)
            return self._on_device(
                [share.images, share.labels, share.weights / total, seed], device
            )

        parts = [list(map(arguments, part, replicas.devices)) for part in indices]
        return [
            [replicas.spread(same) for same in zip(*part, strict=True)] for part in parts
        ], drawings

    def _on_device(self, arrays: Any, device: str) -> Any:
        """Made under a GPU's scope, a tensor would hold the GIL while it waits for the device."""
        with tf.device(self._replicas.host):
            tensors = tf.nest.map_structure(tf.constant, arrays)
        with tf.device(device or None):
            return tf.nest.map_structure(tf.identity, tensors)


def parts_of_a_step(batch_size: int, replicas: int, micro_batch_size: int) -> int:
    return math.ceil(batch_size / (replicas * micro_batch_size))
