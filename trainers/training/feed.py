"""Draw this worker's slices ahead of time, on threads."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from trainers.data import Batches
from trainers.strokes.keyed import derive_key
from trainers.training.replicas import Replicas

T = TypeVar("T")
_DROPOUT = 2


def prefetched(
    make: Callable[[int], T], indices: Iterable[int], threads: int
) -> Generator[T, None, None]:
    with ThreadPoolExecutor(threads, thread_name_prefix="input") as pool:
        pending: deque[Future[T]] = deque()
        for index in indices:
            pending.append(pool.submit(make, index))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class Feed:
    """A global batch is cut into shares, each no larger than `micro_batch_size`.

    Each replica takes an equal number of shares, one after another.
    """

    def __init__(self, replicas: Replicas, batches: Batches, micro_batch_size: int) -> None:
        self._replicas, self._batches = replicas, batches
        self._parts = math.ceil(batches.batch_size / (replicas.count * micro_batch_size))

    def slice(self, step: int) -> tuple[list[Any], int]:
        """The arguments of each part of a step, and how many real drawings they hold."""
        replicas, parts, drawings = self._replicas, [], 0
        for part in range(self._parts):
            inputs = []
            for replica, device in zip(replicas.local, replicas.devices, strict=True):
                index = part * replicas.count + replica
                share = self._batches.share(step, index, self._parts * replicas.count)
                drawings += int(share.weights.sum())
                weights = share.weights / np.float32(self._batches.count(step))
                key = int(derive_key(self._batches.seed, step, _DROPOUT, index))
                seed = np.array([key >> 34, key & 0x3FFFFFFF], np.int64)
                with tf.device(device or None):  # The copy to a GPU happens here, ahead of time.
                    arrays = [share.images, share.labels, weights, seed]
                    inputs.append(tf.nest.map_structure(tf.identity, arrays))
            parts.append([replicas.spread(values) for values in zip(*inputs, strict=True)])
        return parts, drawings
