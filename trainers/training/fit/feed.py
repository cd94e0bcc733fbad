"""A fit's batches, as host tensors for each of this worker's replicas."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

import keras

from trainers.config import FitConfig
from trainers.data.fit_data import Streamed, feed_address
from trainers.errors import RunFailed
from trainers.prefetch import prefetched
from trainers.runs.checkpoints import TrainState
from trainers.runs.run import Run
from trainers.training.callback_state import CallbackState
from trainers.training.fit.batch_server import EpochRequest, Split
from trainers.training.fit.batches import HostBatch, Portion, Shard, take
from trainers.training.fit.learner import MicroBatch
from trainers.training.fit.loading import LoadedFit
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

    def prepare_shards(self, is_separable: bool, can_accumulate: bool) -> None:
        """A separable model's replicas each get their own rows. Any other's get the whole batch."""
        self._is_separable = is_separable
        self._can_accumulate = can_accumulate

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

    def example(self) -> Batch:
        portion = self._portion(is_local_sgd=False)
        return self._for_replicas(portion.cut(self._data.example), is_local_sgd=False)

    def epoch(
        self, request: EpochRequest, is_local_sgd: bool = False
    ) -> Generator[Batch, None, None]:
        """Yield an epoch's batches, which a thread prepares ahead. All ranks must call this."""
        source = self._sources[request.split]
        with closing(source.epoch(request, self._portion(is_local_sgd))) as host_batches:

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

    def _portion(self, is_local_sgd: bool) -> Portion:
        if self._is_separable or is_local_sgd:
            return Portion(self._replicas.local, self._replicas.count)
        return Portion()

    def _for_replicas(self, batch: HostBatch, is_local_sgd: bool) -> Batch:
        replicas = self._replicas
        own = batch.shard
        # Under local SGD, this worker's rows are a whole batch for its own replicas.
        indices = range(len(replicas.local)) if is_local_sgd else replicas.local
        count = len(indices) if is_local_sgd else replicas.count
        rows = Shard(0, own.rows, own.rows) if is_local_sgd else own

        if self._is_separable and rows.total >= count:
            inputs = [list(self._micro_batches(batch.data, rows, i, count)) for i in indices]
        else:
            self._check_size(math.ceil(rows.total / count))
            inputs = [[MicroBatch(batch.data, None)]] * len(indices)
        samples = Shard.of(own.total, replicas.local, replicas.count).rows
        return Batch(replicas.to_tensors(inputs), samples, own.total)

    def _micro_batches(
        self, data: Any, rows: Shard, index: int, count: int
    ) -> Iterator[MicroBatch]:
        """Yield those of one replica among `count`. `data` has the `rows` of the batch."""
        shard = Shard.of(rows.total, range(index, index + 1), count)
        self._check_size(math.ceil(rows.total / count))
        parts = math.ceil(shard.rows / (self._config.micro_batch_size or shard.rows))
        for part in range(parts):
            piece = Shard.of(shard.rows, range(part, part + 1), parts)
            start = shard.start + piece.start
            own = take(data, slice(start - rows.start, start - rows.start + piece.rows), rows.rows)
            yield MicroBatch(own, Shard(start, start + piece.rows, rows.total))

    def _check_size(self, rows: int) -> None:
        most = self._config.micro_batch_size
        if most and rows > most and not self._can_accumulate:
            raise RunFailed(
                f"{rows} rows don't fit a replica at once, and micro-batches of {most} would "
                "change this model's result: its loss or a layer looks at the whole batch. Use a "
                "smaller batch_size, or more workers.",
                code="not_distributable",
            )
