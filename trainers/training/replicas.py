"""The replicas of a run, as one worker sees them. A worker has one for each of its GPUs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

T = TypeVar("T")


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
        self._sum = self.function(all_reduce, any_shape=False)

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

    def each(self, make: Callable[[], T]) -> list[T]:
        """One for each of this worker's replicas, made on its device."""
        made = []
        for device in self.devices:
            with tf.device(device or None):
                made.append(make())
        return made

    def here(self) -> int:
        """Within `function`, which of this worker's replicas is being traced."""
        if len(self.local) == 1:
            return 0
        number = tf.distribute.get_replica_context().replica_id_in_sync_group
        return int(tf.get_static_value(number)) % len(self.local)

    def function(
        self, on_each_replica: Callable[..., Any], any_shape: bool = True
    ) -> Callable[..., Any]:
        """As one graph that takes and gives what `spread` does.

        A collective keeps the shape that it first had, so it can't be traced for `any_shape`.
        """
        return tf.function(
            lambda *values: self.strategy.run(on_each_replica, values),
            autograph=False,
            reduce_retracing=any_shape,
        )

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The float32 sum of every worker's `values`. All ranks must meet here."""
        if self.workers == 1:
            return np.asarray(values, np.float32)
        ours = tf.constant(np.ravel(values), tf.float32)
        others = [tf.zeros_like(ours)] * (len(self.local) - 1)
        summed = self.gather(self._sum(self.spread([ours, *others])))[0]
        return summed.numpy().reshape(np.shape(values))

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
