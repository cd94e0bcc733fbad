"""The replicas of a run, as one worker sees them. A worker has one for each of its GPUs."""

from collections.abc import Sequence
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
        self._sum = tf.function(lambda values: strategy.run(all_reduce, (values,)))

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

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The float32 sum of every worker's `values`. All ranks must meet here."""
        ours = tf.constant(values, tf.float32)
        if self.workers == 1:
            return ours.numpy()
        others = [tf.zeros_like(ours)] * (len(self.local) - 1)
        return self.gather(self._sum(self.spread([ours, *others])))[0].numpy()


def all_reduce(values: tf.Tensor) -> tf.Tensor:
    # The copy gives the tensor a device, without which the strategy refuses it.
    return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(values))
