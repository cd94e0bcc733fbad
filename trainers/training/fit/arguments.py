"""Check the arguments of `fit` in the caller's process, and put its data into the workers' form."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras

from trainers.data.fit_data import FitData
from trainers.errors import InputError, RunFailed
from trainers.training.callback_state import CallbackState
from trainers.training.callbacks import check_callbacks, overridden_hooks
from trainers.training.fit import batches
from trainers.training.fit.batch_server import Split
from trainers.training.fit.sources import ArraySource, Order, read_batch
from trainers.training.fit.streams import Stream, is_stream

DEFAULT_BATCH_SIZE = 32


@dataclass
class FitArguments:
    """Those of Keras's `fit`, in its order."""

    x: Any = None
    y: Any = None
    batch_size: int | None = None
    epochs: int = 1
    verbose: int | str = "auto"
    callbacks: Any = None
    validation_split: float = 0.0
    validation_data: Any = None
    shuffle: bool | str = True
    class_weight: dict[int, float] | None = None
    sample_weight: Any = None
    initial_epoch: int = 0
    steps_per_epoch: int | None = None
    validation_steps: int | None = None
    validation_batch_size: int | None = None
    validation_freq: int | list[int] = 1


class Checked(NamedTuple):
    data: FitData
    batch_size: int
    has_own_batches: bool  # The data comes in batches, so `batch_size` is only its first one's.
    samples: int  # in an epoch, or in one batch if the data doesn't tell its length
    streams: dict[Split, Stream]  # that the caller must read for the workers


class _Opened(NamedTuple):
    """The training data or the validation data."""

    for_workers: Any = None
    example: Any = None
    batch_size: int | None = None
    samples: int = 0
    stream: Stream | None = None
    is_stateful: bool = False


def check_arguments(given: FitArguments, history: keras.callbacks.History | None) -> Checked:
    """Raises InputError for what can't be honoured. `history` joins the callbacks, as the last."""
    callbacks = callbacks_in(given.callbacks)
    callbacks += [history] if history and history not in callbacks else []
    _check_counts(given)

    training = _as_given(given.x, given.y, given.sample_weight, given.class_weight)
    validation = None
    if isinstance(given.validation_data, list | tuple):
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(given.validation_data)
        validation = _as_given(x, y, sample_weight, None)
    elif given.validation_data is not None:
        validation = _as_given(given.validation_data, None, None, None)
    elif given.validation_split:
        if not isinstance(training, batches.LabelledArrays):
            raise InputError(
                "validation_split takes arrays. With other data, pass validation_data."
            )
        training, validation = batches.split_off(training, given.validation_split)
        if given.class_weight:  # As in Keras, it weighs only the training data.
            validation = validation._replace(sample_weight=())

    size = given.validation_batch_size or given.batch_size
    train = _open(training, given.batch_size, given.steps_per_epoch, given.class_weight)
    held_out = _Opened() if validation is None else _open(validation, size, given.validation_steps)
    epochs = given.epochs - given.initial_epoch
    _check_repeats(train, epochs, given.steps_per_epoch, "steps_per_epoch")
    _check_repeats(held_out, epochs, given.validation_steps, "validation_steps")

    data = FitData(
        training=train.for_workers,
        validation=held_out.for_workers,
        # Keras's "batch" shuffles only within each batch, which changes no sum.
        shuffle=bool(given.shuffle) and given.shuffle != "batch",
        class_weight=given.class_weight,
        initial_epoch=given.initial_epoch,
        steps_per_epoch=given.steps_per_epoch,
        validation_steps=given.validation_steps,
        validation_batch_size=held_out.batch_size,
        validation_freq=given.validation_freq,
        callbacks=callbacks,
        verbose=given.verbose,
        example=train.example,
        validation_example=held_out.example,
        has_stateful_dataset=train.is_stateful or held_out.is_stateful,
    )
    opened: dict[Split, _Opened] = {"training": train, "validation": held_out}
    streams = {split: each.stream for split, each in opened.items() if each.stream}
    has_own_batches = not isinstance(training, batches.LabelledArrays)
    assert train.batch_size
    return Checked(data, train.batch_size, has_own_batches, train.samples, streams)


def callbacks_in(given: Any) -> list[keras.callbacks.Callback]:
    """Return a flat list of them."""
    is_list = isinstance(given, keras.callbacks.CallbackList)
    callbacks = keras.tree.flatten((given.callbacks if is_list else given) or [])
    try:
        check_callbacks(callbacks)
    except RunFailed as error:
        raise InputError(str(error)) from None
    return callbacks


def check_steps_per_execution(model: keras.Model, data: FitData) -> None:
    """Refuse it where Keras would call batch hooks less often, or round an epoch's steps up."""
    together = model.steps_per_execution
    has_batch_hooks = any("batch" in hook for hook in overridden_hooks(data.callbacks))
    is_uneven = any(
        steps % together for steps in _given(data.steps_per_epoch, data.validation_steps)
    )
    if together > 1 and (has_batch_hooks or is_uneven):
        raise InputError(
            f"steps_per_execution={together} changes which batches run or reach the callbacks, and "
            "the workers don't follow that. Compile the model without it.",
            code="not_distributable",
        )


def _given(*counts: int | None) -> Sequence[int]:
    return [count for count in counts if count is not None]


def _check_counts(given: FitArguments) -> None:
    names = ("batch_size", "steps_per_epoch", "validation_steps", "validation_batch_size")
    for name in names if isinstance(given.validation_freq, list) else (*names, "validation_freq"):
        value = getattr(given, name)
        if value is not None and not (hasattr(value, "__index__") and value >= 1):
            raise InputError(
                f"{name} must be a whole number from 1 up, not {value!r}.", code="bad_value"
            )


def _as_given(x: Any, y: Any, sample_weight: Any, class_weight: batches.ClassWeight) -> Any:
    """Return arrays as LabelledArrays, and any other data as it is."""
    if is_stream(x) or isinstance(x, keras.utils.PyDataset):
        if y is not None or sample_weight is not None:
            raise InputError(
                f"A {type(x).__name__} gives its own targets and weights. Leave out y."
            )
        return x
    if x is None or callable(x) or type(x).__module__.startswith(("torch.utils", "grain")):
        raise InputError(
            f"fit takes arrays, a PyDataset, a tf.data.Dataset or a generator, not {type(x)}."
        )
    return batches.from_arrays(x, y, sample_weight, class_weight)


def _open(
    data: Any, batch_size: int | None, steps: int | None, class_weight: batches.ClassWeight = None
) -> _Opened:
    if isinstance(data, batches.LabelledArrays):
        rows = batches.rows_in(data)
        batch_size = batch_size or (math.ceil(rows / steps) if steps else DEFAULT_BATCH_SIZE)
        example = ArraySource(data, batch_size, Order()).example()
        return _Opened(tuple(data), example, int(batch_size), rows)

    if is_stream(data):
        stream = Stream(data, steps, class_weight)
        rows = batches.rows_in(stream.example)
        samples = rows * (stream.description().batches_per_epoch or 1)
        return _Opened(stream.description(), stream.example, rows, samples, stream)

    if not (data.num_batches or steps):
        raise InputError(
            "The PyDataset has no length. Give it a __len__ above 0, or pass steps_per_epoch or "
            "validation_steps."
        )
    # Keras too reads the first two batches before it trains.
    state = CallbackState([data], large_arrays=False)
    indices = range(min(2, data.num_batches or 2))
    example, *_ = (read_batch(data, index, class_weight) for index in indices)
    rows = batches.rows_in(example)
    samples = rows * (steps or data.num_batches)
    return _Opened(data, example, rows, samples, is_stateful=bool(state.changes()))


def _check_repeats(opened: _Opened, epochs: int, steps: int | None, argument: str) -> None:
    if opened.stream and not opened.stream.can_restart and epochs > 1 and not steps:
        raise InputError(
            f"A generator can be read only once, so {epochs} epochs need {argument}. Or wrap it in "
            "tf.data.Dataset.from_generator."
        )
