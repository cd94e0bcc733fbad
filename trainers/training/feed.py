"""A step's batch, cut into parts that lie on this worker's devices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from trainers.strokes.keyed import derive_key
from trainers.training.replicas import Replicas

_DROPOUT = 2
Slice = tuple[list[Any], int]  # the step's arguments for each part, and the real samples in them


def share_numbers(replicas: Replicas, parts: int) -> list[int]:
    """This worker's, in the order that `to_devices` takes. Each replica has one in each part."""
    return [part * replicas.count + replica for part in range(parts) for replica in replicas.local]


def to_devices(
    replicas: Replicas, shares: Sequence[Sequence[Any]], seed: int, step: int
) -> list[Any]:
    """Each share is inputs, targets and weights. It also gets the key for its dropout."""
    each = len(replicas.local)
    placed = []
    for place, number in enumerate(share_numbers(replicas, len(shares) // each)):
        key = int(derive_key(seed, step, _DROPOUT, number))
        arrays = [*shares[place], np.array([key >> 34, key & 0x3FFFFFFF], np.int64)]
        # Made under a GPU's scope, a tensor would hold the GIL while it waits for the device.
        with tf.device(replicas.host):
            tensors = tf.nest.map_structure(tf.constant, arrays)
        with tf.device(replicas.devices[place % each] or None):
            placed.append(tf.nest.map_structure(tf.identity, tensors))
    parts = (placed[first : first + each] for first in range(0, len(placed), each))
    return [[replicas.spread(same) for same in zip(*part, strict=True)] for part in parts]


def parts_of_a_step(batch_size: int, replicas: int, micro_batch_size: int) -> int:
    return math.ceil(batch_size / (replicas * micro_batch_size))
