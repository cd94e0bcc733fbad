"""Gradients as a few flat vectors, so that the first can be sent while the rest are computed."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

MOST_BUCKETS = 8
FEWEST_VALUES = 1 << 17  # In a smaller one, the all-reduce is mostly latency.


class Buckets:
    """They run from the last weight to the first, as the backward pass does."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self._weights = weights
        sizes = [math.prod(weight.shape) for weight in weights]
        self.values = sum(sizes)
        enough = filled = max(FEWEST_VALUES, self.values / MOST_BUCKETS)
        self._members: list[list[int]] = []
        for index in reversed(range(len(weights))):
            if filled >= enough:
                self._members.append([])
                filled = 0
            self._members[-1].append(index)
            filled += sizes[index]

    def pack(self, tensors: Sequence[Any]) -> list[tf.Tensor]:
        """From a tensor for each weight, or None for zeros, to float32 vectors."""
        flat = [
            tf.zeros(math.prod(weight.shape))
            if tensor is None
            else tf.reshape(tf.cast(tf.convert_to_tensor(tensor), tf.float32), [-1])
            for weight, tensor in zip(self._weights, tensors, strict=True)
        ]
        return [tf.concat([flat[index] for index in members], 0) for members in self._members]

    def unpack(self, buckets: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        tensors = [
            tensor
            for bucket, members in zip(buckets, self._members, strict=True)
            for tensor in split_like(bucket, [self._weights[index] for index in members])
        ]
        return tensors[::-1]


def split_like(flat: Any, weights: Sequence[Any]) -> list[tf.Tensor]:
    pieces = tf.split(flat, [math.prod(weight.shape) for weight in weights])
    return [tf.cast(tf.reshape(p, w.shape), w.dtype) for p, w in zip(pieces, weights, strict=True)]
