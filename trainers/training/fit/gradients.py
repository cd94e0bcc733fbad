"""Sum a Keras model's gradients over micro-batches and replicas, and keep sparse ones sparse.

An embedding's gradient has a slice for each token. Keras's optimizers square and clip those slices
one by one, so adding up the slices of a repeated token first would give other weights than Keras.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from trainers.training.buckets import Buckets
from trainers.training.step import Replica

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices | None


def add(some: Gradient, other: Gradient, has_own_slices: bool) -> Gradient:
    """Return the sum of two shards' gradients. `has_own_slices` if each row brings its own."""
    if not isinstance(some, tf.IndexedSlices):
        return None if some is None else some + other
    assert isinstance(other, tf.IndexedSlices)
    if not has_own_slices:
        return tf.IndexedSlices(some.values + other.values, some.indices, some.dense_shape)
    values = tf.concat([some.values, other.values], 0)
    return tf.IndexedSlices(values, tf.concat([some.indices, other.indices], 0), some.dense_shape)


def scaled(gradient: Gradient, factor: float) -> Gradient:
    if isinstance(gradient, tf.IndexedSlices):
        return tf.IndexedSlices(gradient.values * factor, gradient.indices, gradient.dense_shape)
    return None if gradient is None else gradient * factor


def sum_over_replicas(
    replica: Replica,
    gradients: Sequence[Gradient],
    variables: Sequence[Any],
    have_own_slices: Sequence[bool],
) -> list[Gradient]:
    """Return each gradient's sum. The dense ones travel together, in buckets."""
    sums = list(gradients)
    if replica.count == 1:
        return sums
    dense = [index for index, each in enumerate(gradients) if isinstance(each, tf.Tensor)]
    if dense:
        buckets = Buckets([variables[index] for index in dense])
        summed = replica.sum_buckets(buckets.pack([gradients[index] for index in dense]))
        for index, total in zip(dense, buckets.unpack(summed), strict=True):
            sums[index] = total
    for index, gradient in enumerate(gradients):
        if isinstance(gradient, tf.IndexedSlices):
            sums[index] = _sum_slices(replica, gradient, have_own_slices[index])
    return sums


def _sum_slices(replica: Replica, own: tf.IndexedSlices, has_own_slices: bool) -> tf.IndexedSlices:
    values = tf.cast(own.values, tf.float32)
    if not has_own_slices:
        values = tf.cast(replica.all_reduce(values), own.dtype)
        return tf.IndexedSlices(values, own.indices, own.dense_shape)

    # Each replica puts its slices in their place among zeros, and an all-reduce joins them.
    own_count = tf.size(own.indices, tf.int64)
    counts = replica.all_reduce(
        tf.one_hot(replica.index, replica.count, dtype=tf.int64) * own_count
    )
    before = tf.reduce_sum(counts[: replica.index])
    padding = [[before, tf.reduce_sum(counts) - before - own_count]]
    indices = replica.all_reduce(tf.pad(tf.cast(own.indices, tf.int64), padding))
    values = replica.all_reduce(tf.pad(values, padding + [[0, 0]] * (values.shape.rank - 1)))
    indices = tf.cast(indices, own.indices.dtype)
    return tf.IndexedSlices(tf.cast(values, own.dtype), indices, own.dense_shape)
