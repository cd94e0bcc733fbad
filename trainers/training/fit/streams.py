"""A `tf.data.Dataset` or a generator, read epoch by epoch where `fit` was called."""

import itertools
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from trainers.data.fit_data import Streamed
from trainers.errors import InputError
from trainers.training.fit.batch_server import EpochRequest
from trainers.training.fit.batches import ClassWeight, from_dataset


def is_stream(data: Any) -> bool:
    return isinstance(data, tf.data.Dataset | Iterator)


class Stream:
    """Makes its iterators when Keras would, so that a seeded shuffle gives Keras's own order."""

    def __init__(self, data: Any, steps: int | None, class_weight: ClassWeight = None) -> None:
        """`steps` is `steps_per_epoch` or `validation_steps`."""
        self._data = data
        self._steps = steps
        self._class_weight = class_weight
        self.can_restart = isinstance(data, tf.data.Dataset)
        cardinality = int(data.cardinality()) if self.can_restart else tf.data.UNKNOWN_CARDINALITY
        if cardinality == tf.data.INFINITE_CARDINALITY and not steps:
            raise InputError("The dataset never ends. Pass steps_per_epoch or validation_steps.")
        self._length = cardinality if cardinality >= 0 else None

        iterator = iter(data)
        first = next(iterator, None)
        if first is None:
            raise InputError("The dataset or generator has no batch.")
        self.example = from_dataset(first, class_weight)
        self._unused: Iterator[Any] | None = itertools.chain([first], iterator)
        self._cursors: dict[tuple[str, int], _Cursor] = {}  # by run and attempt
        self._lock = threading.Lock()

    def description(self) -> Streamed:
        """Return what the workers are told in place of the data."""
        known = [count for count in (self._steps, self._length) if count]
        return Streamed(batches_per_epoch=min(known, default=None))

    def epoch(self, request: EpochRequest) -> Iterator[Any]:
        """Yield an epoch's batches. With `steps`, training goes on where the last epoch stopped."""
        cursor = self._cursor(request)
        wanted = self._steps - request.skip if self._steps else None
        for element in itertools.islice(cursor.elements, wanted):
            cursor.taken += 1
            cursor.taken_in_epoch += 1
            yield from_dataset(element, self._class_weight)

        has_run_out = wanted is None or cursor.taken_in_epoch < wanted
        if has_run_out and wanted:
            warnings.warn(
                "Your input ran out of data, so the epoch is short. A dataset or generator must "
                "give `steps_per_epoch * epochs` batches.",
                stacklevel=1,
            )
        if cursor.taken == self._length and self.can_restart:
            cursor.restart(iter(self._data))
        elif has_run_out:
            cursor.is_spent = True

    def _cursor(self, request: EpochRequest) -> "_Cursor":
        with self._lock:
            cursor = self._cursors.get((request.run, request.attempt))
            goes_on = bool(self._steps) and request.split == "training"
            if cursor and (not self.can_restart or (goes_on and not cursor.is_spent)):
                cursor.taken_in_epoch = 0
                return cursor
            is_at_start = self.can_restart or self._unused is not None
            cursor = _Cursor(self._unused or iter(self._data))
            self._unused = None
            self._cursors[request.run, request.attempt] = cursor
        if is_at_start and not self._steps:
            cursor.taken = sum(1 for _ in itertools.islice(cursor.elements, request.skip))
        return cursor


class _Cursor:
    """One pass over the data."""

    def __init__(self, elements: Iterator[Any]) -> None:
        self.restart(elements)

    def restart(self, elements: Iterator[Any]) -> None:
        self.elements = elements
        self.taken = 0
        self.taken_in_epoch = 0
        self.is_spent = False
