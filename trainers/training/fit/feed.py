"""A fit's batches, as tensors for each of this worker's replicas."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainers.config import FitConfig
from trainers.data.fit_data import Streamed, feed_address
from trainers.prefetch import prefetched
from trainers.runs.checkpoints import TrainState
from trainers.runs.run import Run
from trainers.training.callback_state import CallbackState
from trainers.training.fit.batch_server import EpochRequest, Split
from trainers.training.fit.batches import HostBatch, Portion, Shard, dtype_of, is_text
from trainers.training.fit.loading import LoadedFit
from trainers.training.fit.shared_step import Inputs, Layout
from trainers.training.fit.sources import ArraySource, Order, PyDatasetSource, Source, StreamSource
from trainers.training.replicas import Replicas
from trainers.training.step import Batch


class Feed:
    def __init__(
        self,
        fit: LoadedFit,
        run: Run,
        config: FitConfig,
        replicas: Replicas,
        training_state: Callable[[], bytes | None],
    ) -> None:
        """`training_state` is sent to the caller with each epoch. All ranks must call this."""
        self._data = data = fit.data
        self._run = run
        self._config = config
        self._replicas = replicas
        self._training_state = training_state
        self._portion = Portion(replicas.local, replicas.count)
        self._counted_batches: int | None = None  # in the last epoch

        seed = config.seed if data.shuffle else None
        order = Order(seed, data.steps_per_epoch, data.initial_epoch)
        self._sources = {
            "training": self._open(data.training, config.batch_size, order, data.class_weight)
        }
        self.has_validation = data.validation is not None
        if self.has_validation:
            order = Order(steps=data.validation_steps)
            size = data.validation_batch_size or config.batch_size
            self._sources["validation"] = self._open(data.validation, size, order)

    def batches_per_epoch(self, split: Split) -> int | None:
        source = self._sources.get(split)
        if source and source.batches_per_epoch:
            return source.batches_per_epoch
        return self._counted_batches if split == "training" else None

    def resume(self, state: TrainState) -> str | None:
        """Go on from a checkpoint. Returns a note for the user if the data can't do so exactly."""
        training = self._sources["training"]
        if isinstance(training, PyDatasetSource):
            training.replay(state.epoch - self._data.initial_epoch)
        if not isinstance(training, StreamSource):
            return None
        return (
            f"Going on from step {state.step:,}. A dataset or generator can't be wound back, so if "
            "it shuffles, the batches from here differ from those of an undisturbed run."
        )

    def close(self) -> None:
        for source in self._sources.values():
            if isinstance(source, PyDatasetSource):
                source.close()

    def example(self, is_local_sgd: bool = False) -> Batch:
        return self._for_replicas(self._portion.cut(self._data.example), is_local_sgd)

    def epoch(
        self, request: EpochRequest, is_local_sgd: bool = False
    ) -> Generator[Batch, None, None]:
        """Yield an epoch's batches, which a thread prepares ahead. All ranks must call this."""
        source = self._sources[request.split]
        with closing(source.epoch(request, self._portion)) as host_batches:

            def make(_: int) -> Batch | None:
                host_batch = next(host_batches, None)
                return host_batch and self._for_replicas(host_batch, is_local_sgd)

            count = request.skip
            with closing(prefetched(make, itertools.count(), threads=1)) as batches:
                for batch in itertools.takewhile(bool, batches):
                    assert batch
                    count += 1
                    yield batch
        if request.split == "training":
            self._counted_batches = count

    def _open(self, data: Any, batch_size: int, order: Order, class_weight: Any = None) -> Source:
        if isinstance(data, Streamed):
            return StreamSource(data, feed_address(self._run.dataset), self._training_state)
        if not isinstance(data, keras.utils.PyDataset):
            return ArraySource(data, batch_size, order)
        is_held = CallbackState(self._data.callbacks, large_arrays=False).reaches(data)
        only_rank_0 = is_held or self._data.has_stateful_dataset
        seed = self._config.seed
        return PyDatasetSource(data, order, class_weight, self._replicas, seed, only_rank_0)

    def _for_replicas(self, batch: HostBatch, is_local_sgd: bool) -> Batch:
        replicas = self._replicas
        own = batch.shard
        leaves = list(zip(tf.nest.flatten(batch.data), batch.has_rows, strict=True))
        indices, count, rows = replicas.local, replicas.count, own
        if is_local_sgd:  # This worker's rows are a whole batch for its own replicas.
            indices, count, rows = range(len(indices)), len(indices), Shard(0, own.rows, own.rows)
            leaves = [
                (a[own.start : own.stop] if has and is_text(a) else a, has) for a, has in leaves
            ]

        most = self._config.micro_batch_size or math.inf
        turns = max(1, min(math.ceil(rows.total / count / most), rows.total // count))
        layout = Layout(
            rows=rows.total,
            shapes=tuple(
                _whole_shape(array, has_rows and rows.total) for array, has_rows in leaves
            ),
            dtypes=tuple(None if array is None else dtype_of(array) for array, _ in leaves),
            has_rows=batch.has_rows,
            turns=turns,
        )

        def arrays_of(replica: int) -> Iterator[np.ndarray]:
            for array, has_rows in leaves:
                if has_rows and not is_text(array) and rows.total >= count:
                    for index in range(replica * turns, (replica + 1) * turns):
                        shard = Shard.of(rows.total, range(index, index + 1), count * turns)
                        yield array[shard.start - rows.start : shard.stop - rows.start]
                elif array is not None:
                    yield array
            yield np.array(rows.total, np.int32)

        tensors = replicas.to_devices([list(arrays_of(replica)) for replica in indices])
        samples = Shard.of(own.total, replicas.local, replicas.count).rows
        return Batch([Inputs(layout, batch.data, each) for each in tensors], samples, own.total)


def _whole_shape(array: np.ndarray | None, rows: int) -> tuple[int, ...] | None:
    """`rows` is 0 for an array that has no axis of rows."""
    if array is None:
        return None
    return (rows, *array.shape[1:]) if rows else array.shape
