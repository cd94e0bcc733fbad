"""Run a model's own step on the whole batch, with the work of its layers shared among replicas.

Every replica traces the user's code as if it were alone. Where that code calls a row-wise layer,
it takes its shard of the inputs, runs the layer, and gathers all replicas' outputs. So a loss,
a metric or a `train_step` sees the whole batch, and gives what it gives in Keras. Within a shard it
works the other way round: a layer that needs the whole batch gets its inputs gathered.

Taking a shard and gathering are each other's gradient, as the two operators of Megatron-LM (Shoeybi
and others, 2019) are. They are scaled so that a whole tensor's gradient is the same on every
replica, and a weight's gradient is the mean of the replicas'.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from trainers.errors import RunFailed
from trainers.training.batch_norm import synchronized
from trainers.training.collectives import DTYPES
from trainers.training.fit.batches import Shard
from trainers.training.fit.layer_calls import intercepted, map_rows, replaced_dropout, tensors_in
from trainers.training.fit.pickling import Inventory
from trainers.training.fit.row_wise import ShardingPlan
from trainers.training.step import Replica

FEWEST_ROWS_FOR_STATISTICS = 32  # With fewer on a replica, BatchNorm takes the whole batch's.


class Sharder:
    """Shards the layers of one replica, during one trace."""

    def __init__(self, replica: Replica, inventory: Inventory, plan: ShardingPlan) -> None:
        self._replica = replica
        self._plan = plan
        self._index = {id(layer): index for index, layer in enumerate(inventory.operations)}
        self.shard: Shard | None = None  # None while the tensors are the whole batch's
        self.sharded_variables: set[int] = set()  # the `id` of each that has met a shard
        self.has_local_statistics = False  # whether a BatchNorm has gone by a shard alone

    @contextmanager
    def tracing(self, shard: Shard | None) -> Iterator[None]:
        """The block's inputs are a `shard` of the batch, or with None all of it."""
        self._graph = tf.compat.v1.get_default_graph()
        with self._working_on(shard), intercepted(self._call), replaced_dropout(self._dropout):
            yield

    @property
    def can_communicate(self) -> bool:
        """False in a loop, a branch or a tf.function of the user's, whose graph may be reused."""
        return tf.compat.v1.get_default_graph() is self._graph

    @contextmanager
    def _working_on(self, shard: Shard | None) -> Iterator[None]:
        outer = self.shard
        self.shard = shard
        try:
            yield
        finally:
            self.shard = outer

    def _call(self, call_layer: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
        index = self._index.get(id(layer), -1)
        unbatched = self._plan.unbatched.get(index, set())
        if self.shard and index in self._plan.whole_batch:
            gather = partial(self._gather, shard=self.shard)
            args, kwargs = map_rows(gather, (args, kwargs), unbatched)
            with self._working_on(None):
                outputs = call_layer(layer, *args, **kwargs)
            return map_rows(partial(self._take, shard=self.shard), outputs)
        if self.shard:
            return self._call_on_shard(call_layer, layer, args, kwargs)

        shard = self._shard_of((args, kwargs), unbatched) if index in self._plan.row_wise else None
        if shard is None:
            return call_layer(layer, *args, **kwargs)
        args, kwargs = map_rows(partial(self._take, shard=shard), (args, kwargs), unbatched)
        with self._working_on(shard):
            outputs = self._call_on_shard(call_layer, layer, args, kwargs)
        return map_rows(partial(self._gather, shard=shard), outputs)

    def _shard_of(self, arguments: Any, unbatched: set[int]) -> Shard | None:
        """Return this replica's rows of a call, or None if every replica must do all of it."""
        replica = self._replica
        tensors = enumerate(tensors_in(arguments))
        rows = {tensor.shape[0] for place, tensor in tensors if place not in unbatched}
        total = rows.pop() if len(rows) == 1 else None
        if total is None or not 1 < replica.count <= total or not self.can_communicate:
            return None
        return Shard.of(total, range(replica.index, replica.index + 1), replica.count)

    def _call_on_shard(
        self, call_layer: Callable[..., Any], layer: Any, args: Any, kwargs: Any
    ) -> Any:
        own_variables = getattr(layer, "_trainable_variables", ())
        self.sharded_variables |= {id(variable.value) for variable in own_variables}
        with ExitStack() as stack:
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
                assert self.shard
                if needs_global_statistics(layer, self.shard.total, self._replica.count):
                    self._require_communication(f"The BatchNorm {layer.name!r}")
                    stack.enter_context(synchronized(layer, self._replica))
                else:
                    self.has_local_statistics = True
            return call_layer(layer, *args, **kwargs)

    def _dropout(
        self, dropout: Any, inputs: tf.Tensor, rate: Any, noise_shape: Any = None, seed: Any = None
    ) -> tf.Tensor:
        """Draw the whole batch's mask, as Keras would, and use this shard's rows of it."""
        shard = self.shard
        rows = keras.ops.shape(inputs)[0]
        if shard is None or (isinstance(rows, int) and rows % shard.rows):  # It has no batch axis.
            return dropout(inputs, rate, noise_shape, seed)
        each = rows // shard.rows  # A layer may have folded another axis into the first.
        if noise_shape is not None and not (
            isinstance(noise_shape[0], int) and noise_shape[0] == 1
        ):
            noise_shape = (None, *noise_shape[1:])
        ones = tf.ones([each * shard.total, *keras.ops.shape(inputs)[1:]], inputs.dtype)
        mask = dropout(ones, rate, noise_shape, seed)
        return inputs * mask[each * shard.start : each * shard.stop]

    def _take(self, whole: tf.Tensor, shard: Shard) -> tf.Tensor:
        """Return this replica's rows of a tensor that all replicas have."""
        if (known := getattr(whole, "_sketchray_shard", None)) is not None:
            return tf.identity(known)

        @tf.custom_gradient
        def take(whole: tf.Tensor) -> Any:
            def gradient(upstream: Any) -> tf.Tensor:
                return self._gather(tf.convert_to_tensor(upstream), shard) / self._replica.count

            return whole[shard.start : shard.stop], gradient

        if whole.op.type == "Placeholder":  # It is the batch, and only these rows go to the GPU.
            with tf.device("/device:CPU:0"):
                own = whole[shard.start : shard.stop]
        else:
            own = take(whole) if whole.dtype.is_floating else whole[shard.start : shard.stop]
        own._sketchray_whole = whole
        return own

    def _gather(self, own: tf.Tensor, shard: Shard) -> tf.Tensor:
        """Return all replicas' rows. Each pads its own with zeros, and an all-reduce joins them."""
        if (known := getattr(own, "_sketchray_whole", None)) is not None:
            return tf.identity(known)
        if own.dtype == tf.string:
            raise RunFailed(
                "Text can't pass between the workers within a model. Encode it first.",
                code="not_distributable",
            )
        self._require_communication("A layer that needs the whole batch")

        def join(own: tf.Tensor) -> tf.Tensor:
            widened = tf.float32 if own.dtype.is_floating else tf.int64
            sent = own if own.dtype in DTYPES else tf.cast(own, widened)
            padding = [(shard.start, shard.total - shard.stop)] + [(0, 0)] * (own.shape.rank - 1)
            padded = tf.ensure_shape(tf.pad(sent, padding), (shard.total, *own.shape[1:]))
            return tf.cast(self._replica.all_reduce(padded), own.dtype)

        @tf.custom_gradient
        def gather(own: tf.Tensor) -> Any:
            def gradient(upstream: Any) -> tf.Tensor:
                return self._take(tf.convert_to_tensor(upstream), shard) * self._replica.count

            return join(own), gradient

        whole = gather(own) if own.dtype.is_floating else join(own)
        whole._sketchray_shard = own
        return whole

    def _require_communication(self, what: str) -> None:
        if not self.can_communicate:
            raise RunFailed(
                f"{what} is called within a tf.cond, a loop or a tf.function, where the workers "
                "can't exchange their rows. Call it outside that, or use one worker.",
                code="not_distributable",
            )


def needs_global_statistics(layer: keras.layers.BatchNormalization, rows: int, shards: int) -> bool:
    return bool(layer.synchronized) or rows // shards < FEWEST_ROWS_FOR_STATISTICS
