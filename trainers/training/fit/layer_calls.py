"""Step into the calls of Keras layers, and change the rows of the tensors that pass through."""

import itertools
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import keras
import tensorflow as tf
from keras.src import backend

from trainers.training.patching import replaced

TF_FUNCTION = type(tf.function(lambda: None))
# Keras hangs these on a tensor: its mask, and the logits that a softmax or a sigmoid came from.
_COMPANIONS = ("_keras_mask", "_keras_logits")


@contextmanager
def intercepted(handler: Callable[..., Any]) -> Iterator[None]:
    """Send this thread's calls of layers, and of a Functional model's ops, through `handler`.

    It gets the function that makes the real call, the layer, and the call's arguments.
    """
    call_operation = keras.Operation.__call__
    handle_operation = _in_this_thread(handler, call_operation)

    def call(operation: Any, *args: Any, **kwargs: Any) -> Any:
        is_handled = isinstance(operation, keras.Layer)  # A layer's call has come here already.
        return (call_operation if is_handled else handle_operation)(operation, *args, **kwargs)

    handle_layer = _in_this_thread(handler, keras.Layer.__call__)
    with (
        replaced(keras.Layer, "__call__", handle_layer),
        replaced(keras.Operation, "__call__", call),
    ):
        yield


def replaced_dropout(handler: Callable[..., Any]) -> AbstractContextManager[None]:
    """Every dropout of Keras is this one function, in recurrent and attention layers too."""
    return replaced(backend.random, "dropout", _in_this_thread(handler, backend.random.dropout))


def _in_this_thread(
    handler: Callable[..., Any], original: Callable[..., Any]
) -> Callable[..., Any]:
    """The threads that make batches may call layers too."""
    thread = threading.get_ident()

    def call(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == thread:
            return handler(original, *args, **kwargs)
        return original(*args, **kwargs)

    return call


def undecorated(step: Any) -> Callable[[Any], Any]:
    """Return a step without its @tf.function, so that its layers can be intercepted."""
    if not isinstance(step, TF_FUNCTION):
        return step
    status = tf.__internal__.autograph.control_status_ctx()
    enabled = type(status)(type(status.status).ENABLED)  # It may have Python's `if` on a tensor.
    return tf.__internal__.autograph.tf_convert(step.python_function, enabled)


def tensors_in(values: Any) -> list[tf.Tensor]:
    """Return the tensors that have rows, in a fixed order."""
    return [each for each in tf.nest.flatten(values) if _has_rows(each)]


def map_rows(
    change: Callable[[tf.Tensor], tf.Tensor], values: Any, unbatched: Collection[int] = ()
) -> Any:
    """Return `values` with `change` applied to each tensor, and to its mask and its logits.

    Those at the `unbatched` places of `tensors_in` are left alone.
    """
    places = itertools.count()

    def change_one(value: Any) -> Any:
        if not _has_rows(value) or next(places) in unbatched:
            return value
        changed = change(value)
        for name in _COMPANIONS:
            if (companion := getattr(value, name, None)) is not None:
                setattr(changed, name, change(companion))
        return changed

    return tf.nest.pack_sequence_as(values, list(map(change_one, tf.nest.flatten(values))))


def _has_rows(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and bool(value.shape.rank)
