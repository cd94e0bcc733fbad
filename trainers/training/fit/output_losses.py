"""Average each output's loss over an epoch with the weights that Keras gives the batches."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from trainers.training.fit.batches import Shard
from trainers.training.patching import replaced


@contextmanager
def weighing_output_losses(
    model: keras.Model, shard: Shard | None, first_rows: int
) -> Iterator[None]:
    """Keras weighs a batch by its rows only if it has as many as the first batch, and else by 1.

    That is because its graph for any other size doesn't know the size. Our graphs always do.
    """

    def update(update_state: Callable[..., Any], loss: tf.Tensor, sample_weight: int) -> None:
        rows = shard.total if shard else sample_weight
        weight = first_rows if rows == first_rows else 1
        update_state(loss, sample_weight=weight * shard.rows / rows if shard else weight)

    with ExitStack() as stack:
        for mean in getattr(model._compile_loss, "metrics", ()):
            stack.enter_context(replaced(mean, "update_state", partial(update, mean.update_state)))
        yield
