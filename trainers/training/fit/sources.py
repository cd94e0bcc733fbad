"""Where a worker gets each epoch's batches: arrays, a PyDataset, or the process that called `fit`.

One rule holds for all of them: the user's batch is the global batch.
"""

import itertools
import math
import random
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple, Protocol

import keras
import numpy as np

from trainers.data.fit_data import FeedAddress, Streamed
from trainers.errors import RunFailed
from trainers.prefetch import in_processes, prefetched
from trainers.strokes.keyed import derive_key, permute
from trainers.training.fit.batch_server import BatchServer, DataFailed, EpochRequest, receive
from trainers.training.fit.batches import (
    ClassWeight,
    HostBatch,
    LabelledArrays,
    Portion,
    from_dataset,
    packed,
    rows_in,
    take,
)
from trainers.training.replicas import Replicas

ENDLESS = 1 << 60  # batches in a PyDataset that has no length


class Source(Protocol):
    @property
    def batches_per_epoch(self) -> int | None:
        """None if only reading them tells."""

    def epoch(self, request: EpochRequest, portion: Portion) -> Generator[HostBatch, None, None]:
        """Return this worker's rows of an epoch's batches. All ranks must call this."""


class Order(NamedTuple):
    """Which batches each epoch takes, and how they are shuffled."""

    seed: int | None = None  # None keeps the data's order.
    steps: int | None = None  # `steps_per_epoch` or `validation_steps`
    first_epoch: int | None = None  # With it, an epoch goes on where the last one stopped.

    def per_epoch(self, length: int) -> int:
        return min(self.steps or length, length)

    def span(self, epoch: int, length: int) -> tuple[range, np.uint64 | None]:
        """Return the epoch's places in a pass over `length` batches, and the key of that pass.

        As in Keras, an epoch that meets the end of the data is short.
        """
        steps = self.per_epoch(length)
        epochs_in_a_pass = math.ceil(length / steps)
        earlier = 0 if self.first_epoch is None else (epoch - self.first_epoch) % epochs_in_a_pass
        places = range(earlier * steps, min((earlier + 1) * steps, length))
        return places, None if self.seed is None else derive_key(self.seed, epoch - earlier)


class ArraySource:
    """Every worker maps the same arrays, and takes its own rows."""

    def __init__(self, arrays: Sequence[Any], batch_size: int, order: Order) -> None:
        self._data = packed(LabelledArrays(*arrays))
        self._rows = rows_in(self._data)
        self._batch_size = batch_size
        self._length = math.ceil(self._rows / batch_size)
        self._order = order
        self.batches_per_epoch = order.per_epoch(self._length)

    def example(self) -> Any:
        return take(self._data, slice(self._batch_size), self._rows)

    def epoch(self, request: EpochRequest, portion: Portion) -> Generator[HostBatch, None, None]:
        places, key = self._order.span(request.epoch, self._length)
        for place in places[request.skip :]:
            first = place * self._batch_size
            rows = np.arange(first, min(first + self._batch_size, self._rows))
            if key is not None:
                rows = permute(rows, self._rows, key)
            yield portion.pick(self._data, self._rows, rows)


class PyDatasetSource:
    """The workers make its batches in turn, and send each other their rows.

    If making a batch changes the dataset, or a callback holds it, rank 0 makes them all. The other
    workers' copies would go their own way.
    """

    def __init__(
        self,
        dataset: keras.utils.PyDataset,
        order: Order,
        class_weight: ClassWeight,
        replicas: Replicas,
        hook_seed: int,
        only_rank_0: bool,
    ) -> None:
        """All ranks must call this."""
        self._dataset = dataset
        self._order = order
        self._class_weight = class_weight
        self._replicas = replicas
        self._hook_seed = hook_seed
        self._hooks_called = 0
        self._makers = 1 if only_rank_0 else replicas.workers
        self._server: BatchServer | None = None
        if replicas.workers > 1:
            self._server = BatchServer(replicas.address, lambda request, _: self._own(request))
            own = self._server.address
            self._addresses = [replicas.broadcast(own, rank) for rank in range(self._makers)]
        self._call(dataset.on_epoch_end)  # Keras ends an epoch before it begins the first.

    @property
    def batches_per_epoch(self) -> int:
        return self._order.per_epoch(self._dataset.num_batches or ENDLESS)

    def replay(self, epochs: int) -> None:
        """Call the dataset's hooks for the epochs before a restart."""
        for _ in range(epochs):
            self._call(self._dataset.on_epoch_begin)
            self._call(self._dataset.on_epoch_end)

    def close(self) -> None:
        if self._server:
            self._server.close()

    def epoch(self, request: EpochRequest, portion: Portion) -> Generator[HostBatch, None, None]:
        self._call(self._dataset.on_epoch_begin)
        try:
            if self._server:
                yield from self._from_all_makers(request, portion)
            else:
                yield from map(portion.cut, self._own(request))
        except DataFailed:
            if self._server and self._server.error:
                raise self._server.error from None
            raise
        finally:
            self._call(self._dataset.on_epoch_end)

    def _from_all_makers(self, request: EpochRequest, portion: Portion) -> Iterator[HostBatch]:
        with ExitStack() as stack:
            streams = [
                stack.enter_context(closing(receive(address, request, portion)))
                for address in self._addresses
            ]
            for stream in itertools.cycle(streams):
                if (batch := next(stream, None)) is None:
                    return
                yield batch

    def _own(self, request: EpochRequest) -> Iterator[Any]:
        """Yield the batches that this worker makes, with the dataset's own threads or processes."""
        dataset = self._dataset
        length = dataset.num_batches or ENDLESS
        places, key = self._order.span(request.epoch, length)
        indices: Iterable[int] = places[request.skip + self._replicas.rank :: self._makers]
        if key is not None and length != ENDLESS:
            indices = permute(np.array(indices, np.int64), length, key).tolist()
        threads = max(1, dataset.workers)
        read_here = partial(read_batch, dataset, class_weight=self._class_weight)
        with in_processes(read_here, threads if dataset.use_multiprocessing else 0) as read:
            yield from prefetched(read, indices, threads)

    def _call(self, hook: Any) -> None:
        """All workers' copies must shuffle alike, and then augment each in its own way."""
        self._hooks_called += 1
        seed_globally(self._hook_seed, self._hooks_called)
        hook()
        seed_globally(self._hook_seed, self._hooks_called, 1 + self._replicas.rank)


class StreamSource:
    """The process that called `fit` reads the data, and this receives it."""

    def __init__(self, description: Streamed, address: FeedAddress | None, state: Any) -> None:
        """`state` returns the training state to send along, or None."""
        self.batches_per_epoch = description.batches_per_epoch
        self._address = address
        self._state = state

    def epoch(self, request: EpochRequest, portion: Portion) -> Generator[HostBatch, None, None]:
        state = self._state() if request.split == "training" else None
        return self._receive(request, portion, state)

    def _receive(
        self, request: EpochRequest, portion: Portion, state: bytes | None
    ) -> Generator[HostBatch, None, None]:
        try:
            if not self._address:
                raise ConnectionRefusedError
            yield from receive(self._address, request, portion, state)
        except (OSError, EOFError) as error:
            raise RunFailed(
                "The workers can't reach the process that called `fit`, which reads its dataset or "
                f"generator. Call `fit` again, with name={request.run!r} and resume=True."
            ) from error


def read_batch(dataset: keras.utils.PyDataset, index: int, class_weight: ClassWeight = None) -> Any:
    """Return one of its batches. As in Keras, a lone array becomes a tuple of one."""
    element = dataset[index]
    return from_dataset((element,) if isinstance(element, np.ndarray) else element, class_weight)


def seed_globally(*parts: int) -> None:
    seed = int(derive_key(*parts)) % 2**32
    random.seed(seed)
    np.random.seed(seed)
