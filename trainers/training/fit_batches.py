"""Arrays or a PyDataset, dealt out to the replicas. A batch is (x, y, sample weights)."""

import itertools
import math
import random
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from trainers.errors import InputError
from trainers.prefetch import in_processes, prefetched
from trainers.strokes.keyed import derive_key, permute

T = TypeVar("T")
Batch = tuple[Any, Any, Any]  # What is absent is ().
Dealt = list[list[Batch]]  # for each of this worker's replicas, its batches of one step


def standardized(batch: Any, class_weight: dict[int, float] | None = None) -> Batch:
    """As Keras reads it, with floats in its own type."""
    x, y, weights = keras.utils.unpack_x_y_sample_weight(
        tuple(batch) if isinstance(batch, list | tuple) else (batch,)
    )
    x, y, weights = (() if each is None else _as_arrays(each) for each in (x, y, weights))
    if class_weight:
        if not isinstance(y, np.ndarray) or tf.nest.flatten(weights):
            raise InputError("class_weight needs a single array of targets, and no sample weights.")
        labels = y.argmax(axis=-1) if y.ndim > 1 and y.shape[-1] > 1 else y.ravel().round()
        weights = np.array([class_weight.get(int(each), 1) for each in labels], np.float32)
    return x, y, weights


def _as_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_arrays(each) for key, each in value.items()}
    if isinstance(value, list | tuple) and all(
        hasattr(each, "shape") and each.shape for each in value
    ):
        return tuple(map(_as_arrays, value))
    array = np.asarray(value)
    if array.ndim == 1 and hasattr(value, "iloc"):  # Keras makes a column of a Series.
        array = array[:, None]
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


def rows_in(batch: Any) -> int:
    return len(tf.nest.flatten(batch)[0])


def take(batch: Batch, rows: Any) -> Batch:
    return tf.nest.map_structure(lambda array: array[rows], batch)


class Arrays:
    """Each batch is cut among all replicas, so training is the same for any number of them."""

    def __init__(self, data: Batch, batch_size: int, seed: int | None) -> None:
        """With no seed, they keep their order."""
        self._data, self._seed, self._rows = data, seed, rows_in(data)
        self.per_step = batch_size
        self.steps = math.ceil(self._rows / batch_size)

    def examples(self) -> list[Batch]:
        return [take(self._data, slice(self.per_step))]

    def stream(
        self, first: int, local: range, replicas: int, finish: Callable[[int, Dealt], T]
    ) -> Generator[T, None, None]:
        def make(step: int) -> T:
            epoch, index = divmod(step, self.steps)
            rows = np.arange(index * self.per_step, min((index + 1) * self.per_step, self._rows))
            if self._seed is not None:
                rows = permute(rows, self._rows, derive_key(self._seed, epoch))
            shares = (rows[replica::replicas] for replica in local)
            return finish(step, [[take(self._data, own)] if len(own) else [] for own in shares])

        return prefetched(make, itertools.count(first), 1)


class Indexed:
    """A PyDataset. A step takes several of its batches, and each is made by one worker alone."""

    def __init__(
        self,
        dataset: keras.utils.PyDataset,
        together: int,
        seed: int,
        shuffle: bool,
        class_weight: dict[int, float] | None = None,
        limit: int | None = None,
    ) -> None:
        self._dataset, self._together, self._class_weight = dataset, together, class_weight
        self._seed, self._shuffle, self._calls = seed, shuffle, 0
        self._batches = limit or dataset.num_batches  # None if it has no end
        self.steps = math.ceil((self._batches or math.ldexp(1, 60)) / together)
        self._examples = [self._fetch(index) for index in range(min(2, self._batches or 2))]
        self.per_step = together * rows_in(self._examples[0])

    def examples(self) -> list[Batch]:
        return self._examples

    def stream(
        self, first: int, local: range, replicas: int, finish: Callable[[int, Dealt], T]
    ) -> Generator[T, None, None]:
        dataset, workers = self._dataset, max(1, self._dataset.workers)
        # Keras ends an epoch before it begins the first. After a restart, all are gone through.
        if not self._calls:
            self._call(dataset.on_epoch_end, local)
        for _ in range(first // self.steps):
            self._call(dataset.on_epoch_begin, local)
            self._call(dataset.on_epoch_end, local)
        while True:
            self._call(dataset.on_epoch_begin, local)
            try:
                with in_processes(self._fetch, workers * dataset.use_multiprocessing) as fetch:

                    def make(step: int, fetch: Callable[[int], Batch] = fetch) -> T:
                        indices = self._indices(step)
                        dealt = [list(map(fetch, indices[r::replicas])) for r in local]
                        return finish(step, dealt)

                    end = (first // self.steps + 1) * self.steps
                    yield from prefetched(make, range(first, end), workers)
            finally:
                self._call(dataset.on_epoch_end, local)
            first = end

    def _indices(self, step: int) -> Sequence[int]:
        epoch, index = divmod(step, self.steps)
        places = np.arange(index * self._together, (index + 1) * self._together)
        if self._batches:
            places = places[places < self._batches]
            if self._shuffle:
                places = permute(places, self._batches, derive_key(self._seed, epoch))
        return places.tolist()

    def _fetch(self, index: int) -> Batch:
        return standardized(self._dataset[index], self._class_weight)

    def _call(self, hook: Callable[[], None], local: range) -> None:
        """All workers' copies must shuffle alike, and then augment each in its own way."""
        self._calls += 1
        _seed_globally([self._seed, self._calls])
        hook()
        _seed_globally([self._seed, self._calls, 1 + local[0]])


def _seed_globally(parts: Iterable[int]) -> None:
    key = int(derive_key(*map(int, parts))) % 2**32
    random.seed(key)
    np.random.seed(key)


def signature_of(examples: Sequence[Batch]) -> Any:
    """As in Keras, a side on which the first batches differ may have any length."""

    def spec(*arrays: np.ndarray) -> tf.TensorSpec:
        sides = zip(*(array.shape[1:] for array in arrays), strict=True)
        shape = [None, *(same[0] if len(set(same)) == 1 else None for same in sides)]
        return tf.TensorSpec(shape, tf.constant(arrays[0][:1]).dtype)

    return tf.nest.map_structure(spec, *examples)
