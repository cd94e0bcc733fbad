"""The replicas of a run, as one worker sees them. A worker has one for each of its GPUs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf


class Replicas:
    def __init__(self, strategy: tf.distribute.Strategy, rank: int = 0, workers: int = 1) -> None:
        self.strategy, self.rank, self.workers = strategy, rank, workers
        self.count: int = strategy.num_replicas_in_sync
        each = self.count // workers
        self.local = range(rank * each, (rank + 1) * each)
        plain = strategy is tf.distribute.get_strategy() and not tf.distribute.has_strategy()
        self.devices: Sequence[str] = [""] if plain else strategy.extended.worker_devices
        first = tf.DeviceSpec.from_string(self.devices[0])
        self.host = first.replace(device_type="CPU", device_index=0).to_string()
        self._sum = self.function(all_reduce)

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    def spread(self, values: Sequence[Any]) -> Any:
        """Hand one value to each of this worker's replicas."""
        if len(values) == 1:
            return values[0]
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: values[context.replica_id_in_sync_group % len(values)]
        )

    def gather(self, value: Any) -> tuple[Any, ...]:
        """The reverse of `spread`."""
        return self.strategy.experimental_local_results(value)

    def copies(self, variables: Sequence[Any]) -> list[list[tf.Variable]]:
        """For each of this worker's replicas, its own copies of some Keras variables."""
        return [list(own) for own in zip(*(self.gather(v.value) for v in variables), strict=True)]

    def function(self, on_each_replica: Callable[..., Any]) -> Callable[..., Any]:
        """As one graph that takes and gives what `spread` does."""
        return tf.function(
            lambda *values: self.strategy.run(on_each_replica, values), autograph=False
        )

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The float32 sum of every worker's `values`. All ranks must meet here."""
        ours = tf.constant(values, tf.float32)
        if self.workers == 1:
            return ours.numpy()
        others = [tf.zeros_like(ours)] * (len(self.local) - 1)
        return self.gather(self._sum(self.spread([ours, *others])))[0].numpy()

    def table(self, row: Sequence[float]) -> np.ndarray:
        """Every worker's row, by rank. All ranks must meet here."""
        rows = np.zeros((self.workers, len(row)), np.float32)
        rows[self.rank] = row
        return self.sum(rows)


def all_reduce(values: tf.Tensor, bits: int = 32) -> tf.Tensor:
    """The sum over all replicas. In 16 bits it travels as bfloat16, which can't overflow."""
    # The copy gives the tensor a device, without which the strategy refuses it.
    sent = tf.cast(values, tf.bfloat16) if bits == 16 else tf.identity(values)
    return tf.cast(tf.distribute.get_replica_context().all_reduce("SUM", sent), tf.float32)
