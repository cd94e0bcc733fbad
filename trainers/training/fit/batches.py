"""Batches as Keras reads them, in NumPy, and the rows of one that each replica takes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trainers.errors import InputError

ClassWeight = dict[int, float] | None


class LabelledArrays(NamedTuple):
    """Each may be nested. What is absent is an empty tuple."""

    x: Any
    y: Any
    sample_weight: Any


@dataclass(frozen=True)
class Shard:
    """The rows from `start` up to `stop`, of a batch that has `total`."""

    start: int
    stop: int
    total: int

    @classmethod
    def of(cls, total: int, parts: range, count: int) -> "Shard":
        """Return the rows of some neighbouring `parts`, when `count` share the batch evenly."""
        return cls(total * parts.start // count, total * parts.stop // count, total)

    @property
    def rows(self) -> int:
        return self.stop - self.start


class Portion(NamedTuple):
    """Which rows a worker wants of each batch: those of its replicas, `among` so many."""

    replicas: range
    among: int

    def shard(self, total: int) -> Shard:
        """A batch with fewer rows than replicas isn't split. Each replica computes all of it."""
        if total < self.among:
            return Shard(0, total, total)
        return Shard.of(total, self.replicas, self.among)

    def cut(self, batch: Any) -> "HostBatch":
        total = rows_in(batch)
        return self.pick(batch, total, slice(total))

    def pick(self, data: Any, available: int, rows: slice | np.ndarray) -> "HostBatch":
        """Return this worker's part of the batch that is these `rows`, of so many in `data`."""
        every = range(available)[rows] if isinstance(rows, slice) else rows
        shard = self.shard(len(every))
        own: Any = every[shard.start : shard.stop]
        if isinstance(own, range):  # A slice copies nothing.
            own = slice(own.start, own.stop)
        leaves = tf.nest.flatten(data)
        has_rows = tuple(np.shape(each)[:1] == (available,) for each in leaves)
        picked = [
            each[rows if is_text(each) else own] if is_cut else each
            for each, is_cut in zip(leaves, has_rows, strict=True)
        ]
        return HostBatch(tf.nest.pack_sequence_as(data, picked), shard, has_rows)


class HostBatch(NamedTuple):
    data: Any  # as `train_step` takes it. Arrays of numbers have only the rows of `shard`.
    shard: Shard
    has_rows: tuple[bool, ...]  # for each leaf, whether its first axis is the batch's


def is_text(array: np.ndarray) -> bool:
    """Workers can't exchange text, so each gets all of it."""
    return array.dtype.kind in "OSU"


def dtype_of(array: np.ndarray) -> tf.DType:
    return tf.string if is_text(array) else tf.as_dtype(array.dtype)


def rows_in(batch: Any) -> int:
    arrays = (array for array in tf.nest.flatten(batch) if np.ndim(array))
    return len(next(arrays))


def take(batch: Any, rows: slice | np.ndarray, total: int) -> Any:
    """Return some rows of each array that has `total` of them."""
    return tf.nest.map_structure(
        lambda array: array[rows] if np.shape(array)[:1] == (total,) else array, batch
    )


def from_arrays(x: Any, y: Any, sample_weight: Any, class_weight: ClassWeight) -> LabelledArrays:
    """Return `fit`'s arguments as NumPy arrays, with floats cast to Keras's float type."""
    given = (() if each is None else _to_numpy(each) for each in (x, y, sample_weight))
    x, y, sample_weight = tf.nest.map_structure(_to_floatx, tuple(given))
    if class_weight:
        sample_weight = _class_weights(y, sample_weight, class_weight)
    elif isinstance(sample_weight, np.ndarray) and tf.nest.flatten(y):  # One serves every output.
        sample_weight = tf.nest.map_structure(lambda _: sample_weight, y)

    arrays = LabelledArrays(x, y, sample_weight)
    lengths = {len(array) if array.ndim else 0 for array in tf.nest.flatten(arrays)}
    if len(lengths) != 1 or 0 in lengths:
        raise InputError(f"The arrays must have the same rows, and have {sorted(lengths)}.")
    return arrays


def split_off(arrays: LabelledArrays, fraction: float) -> tuple[LabelledArrays, LabelledArrays]:
    """Return the first rows and the last `fraction` of them, as `validation_split` does."""
    total = rows_in(arrays)
    end = math.floor(total * (1 - fraction))
    if not 0 < end < total:
        raise InputError(f"validation_split={fraction} leaves one of the two parts empty.")
    return take(arrays, slice(end), total), take(arrays, slice(end, None), total)


def packed(arrays: LabelledArrays) -> Any:
    """Return them in the form that `train_step` gets: without what is absent."""
    parts = (each if tf.nest.flatten(each) else None for each in arrays)
    return keras.utils.pack_x_y_sample_weight(*parts)


def from_dataset(element: Any, class_weight: ClassWeight) -> Any:
    """Return one batch of a dataset or a generator, as NumPy arrays in the same structure."""
    is_listed = isinstance(element, list | tuple) and not hasattr(element, "_fields")
    batch = tuple(map(_to_numpy, element)) if is_listed else _to_numpy(element)
    if class_weight:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
        return x, y, _class_weights(y, sample_weight, class_weight)
    return batch


def _class_weights(y: Any, sample_weight: Any, class_weight: dict[int, float]) -> np.ndarray:
    has_weights = any(each is not None for each in tf.nest.flatten(sample_weight))
    if not isinstance(y, np.ndarray) or has_weights:
        raise InputError("class_weight needs a single array of targets, and no sample weights.")
    labels = y.argmax(axis=-1) if y.ndim > 1 and y.shape[-1] > 1 else y.ravel().round()
    by_class = {int(label): weight for label, weight in class_weight.items()}
    return np.array([by_class.get(int(label), 1) for label in labels], np.float32)


def _to_numpy(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, dict):
        return {key: _to_numpy(each) for key, each in value.items()}
    if isinstance(value, list | tuple) and all(map(_is_array_or_nest, value)):
        arrays = map(_to_numpy, value)
        return type(value)(*arrays) if hasattr(value, "_fields") else tuple(arrays)
    if isinstance(value, tf.RaggedTensor | tf.SparseTensor) or hasattr(value, "toarray"):
        raise InputError(
            f"A {type(value).__name__} can't be shared among workers. Make it dense, with padding.",
            code="not_distributable",
        )
    if hasattr(value, "iloc"):
        return _from_pandas(value)
    return np.asarray(value)


def _is_array_or_nest(value: Any) -> bool:
    return value is None or isinstance(value, dict | tuple) or bool(getattr(value, "shape", ()))


def _from_pandas(table: Any) -> np.ndarray:
    """As in Keras, a Series is one column. Columns of mixed number types become floats."""
    frame = table.to_frame() if table.ndim == 1 else table
    array = frame.to_numpy()
    if array.dtype != object or all(isinstance(each, str | bytes) for each in array.flat):
        return array
    try:
        return frame.to_numpy(keras.config.floatx())
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A DataFrame mixes text and numbers ({error}). Pass its columns as a dictionary."
        ) from None


def _to_floatx(array: np.ndarray) -> np.ndarray:
    return array.astype(keras.config.floatx(), copy=False) if array.dtype.kind == "f" else array
