"""Keras's `fit`, on several workers."""

import math
import pickle
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Unpack

import keras
import tensorflow as tf

from trainers.data.fit_data import FitData, FitManifest, write_fit_data
from trainers.errors import InputError, RunFailed
from trainers.models import portable
from trainers.runs import run as stored_run
from trainers.storage import Location
from trainers.training.fit_batches import Batch, rows_in, standardized, take
from trainers.training.fit_check import check_fit

from ..data.cache import pinned
from ..requests.kinds import TrainRequest
from .handles import Run
from .keywords import RunOptions, spelled_out
from .launch import with_name_and_storage
from .pickling import pickled, pickled_code
from .progress import Display

LARGE_BYTES = 1 << 20  # Such an array gets a file of its own.


@spelled_out
def fit(
    model: keras.Model,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    epochs: int = 1,
    verbose: int | str = "auto",
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    validation_split: float = 0.0,
    validation_data: Any = None,
    shuffle: bool = True,
    class_weight: dict[int, float] | None = None,
    sample_weight: Any = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    validation_batch_size: int | None = None,
    validation_freq: int | list[int] = 1,
    **options: Unpack[RunOptions],
) -> keras.callbacks.History:
    """Train a compiled model as `model.fit` would, and put the weights back into it.

    After Keras's arguments it takes flags of `sketchray train` as keywords, such as `workers`,
    `name`, `price` and `address`. The History that it returns also has the `run`.
    """
    history = keras.callbacks.History()
    history.on_train_begin()
    if epochs <= initial_epoch:
        return history
    keywords = with_name_and_storage(options, "fit")
    callbacks = [*keras.tree.flatten(callbacks or []), history]
    stored = stored_run.Run.named(keywords["storage"], keywords["name"])
    run = Run(stored, options.get("address"), bool(verbose))
    run.callbacks = callbacks
    with staged(
        *(model, x, y, batch_size, epochs, callbacks),
        validation_split=validation_split,
        validation_data=validation_data,
        shuffle=shuffle,
        class_weight=class_weight,
        sample_weight=sample_weight,
        initial_epoch=initial_epoch,
        steps_per_epoch=steps_per_epoch,
        validation_steps=validation_steps,
        validation_batch_size=validation_batch_size,
        validation_freq=validation_freq,
        **keywords,
    ) as (folder, keywords):
        try:
            run.launch(TrainRequest.of(data=folder, **keywords), wait=False)
            run.wait(_EpochLines(stored, epochs))
        finally:
            is_ours = stored.is_created() and stored.record.dataset == folder.uri
            if is_ours and stored.model.card():  # also after an interrupt
                portable.load_weights(model, stored.read_model())
            if not is_ours or run.status == "finished":  # Else `resume` needs it.
                folder.delete()
    history.set_model(model)
    history.run, model.history = run, history
    return history


@contextmanager
def staged(
    model: keras.Model,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    epochs: int = 1,
    callbacks: Sequence[Any] = (),
    *,
    validation_split: float = 0.0,
    validation_data: Any = None,
    shuffle: bool = True,
    class_weight: dict[int, float] | None = None,
    sample_weight: Any = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    validation_batch_size: int | None = None,
    validation_freq: int | list[int] = 1,
    **flags: Any,
) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Check it all, and put it into storage. Gives that folder, and a request's keywords."""
    if owned := sorted(flags.keys() & {"minutes", "steps", "recipe"}):
        raise TypeError(f"fit() takes no {owned[0]!r}. The model and `epochs` say how to train.")
    training = _given(x, y, sample_weight, "x", steps_per_epoch)
    validation = validation_data
    if validation_data is not None:
        parts = validation if isinstance(validation, list | tuple) else [validation]
        inputs, targets, weights = [*parts, None, None][:3]
        validation = _given(inputs, targets, weights, "validation_data", validation_steps)
    elif validation_split:
        training, validation = _split(training, validation_split)
    is_dataset = isinstance(training, keras.utils.PyDataset)
    if class_weight and not is_dataset:
        training = standardized(
            [each if tf.nest.flatten(each) else None for each in training], class_weight
        )
    data = FitData(
        *(training, validation, bool(shuffle), class_weight, initial_epoch, steps_per_epoch),
        *(validation_steps, validation_batch_size, validation_freq),
    )
    try:
        rows = check_fit(model, data, callbacks)
    except RunFailed as error:
        raise InputError(str(error)) from error

    samples = rows * (steps_per_epoch or training.num_batches) if is_dataset else rows
    folder, arrays = flags["storage"] / f"datasets/{secrets.token_hex(12)}", list[memoryview]()

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= LARGE_BYTES:
            arrays.append(buffer.raw())
        return not is_large

    code = {
        "model": pickled_code(model, "The model"),
        "callbacks": pickled_code(list(callbacks), "A callback", model),
    }
    blob = pickled(data, "The data", keep_in_band=keep_in_band)
    manifest = FitManifest(
        id=secrets.token_hex(16),
        samples=samples,
        batch_size=rows if is_dataset else None,
        arrays=len(arrays),
    )
    recipe = {key: f"{folder}/{key}.pkl" for key in code} | {
        "batch_size": rows if is_dataset else batch_size or 32,
        "budget": {"epochs": epochs - initial_epoch},
        "sync": "step",  # With these two, the workers compute what one would.
        "sync_bits": 32,
    }
    with pinned(folder):
        for key, value in code.items():
            (folder / f"{key}.pkl").write(value)
        write_fit_data(folder, blob, arrays, manifest)
        yield folder, flags | {"recipe": recipe}


def _given(x: Any, y: Any, weights: Any, name: str, steps: int | None) -> Any:
    if isinstance(x, tf.data.Dataset | Iterator) or callable(x) or x is None:
        kind = "a tf.data.Dataset" if isinstance(x, tf.data.Dataset) else f"a {type(x).__name__}"
        raise InputError(
            f"{name} is {kind}, whose batches can't be dealt out to workers. Pass arrays, or a "
            "keras.utils.PyDataset with __len__ and __getitem__."
        )
    if isinstance(x, keras.utils.PyDataset):
        if y is not None or weights is not None:
            raise InputError("A PyDataset gives its own targets and weights. Leave out y.")
        if not (x.num_batches or steps):
            argument = "steps_per_epoch" if name == "x" else "validation_steps"
            raise InputError(
                f"{name} has no length. Give it a __len__ above 0, or pass {argument}."
            )
        return x
    batch = standardized((x, y, weights))
    lengths = {len(array) if array.ndim else 0 for array in tf.nest.flatten(batch)}
    if len(lengths) > 1 or 0 in lengths:
        raise InputError(
            f"The arrays of {name} must have the same rows, and have {sorted(lengths)}."
        )
    return batch


def _split(arrays: Any, share: float) -> tuple[Batch, Batch]:
    """The last rows are held out, as in Keras."""
    if isinstance(arrays, keras.utils.PyDataset):
        raise InputError("validation_split takes arrays. With a PyDataset, pass validation_data.")
    if not 0 < (end := math.floor(rows_in(arrays) * (1 - share))) < rows_in(arrays):
        raise InputError(f"validation_split={share} leaves one of the two parts empty.")
    return take(arrays, slice(end)), take(arrays, slice(end, None))


class _EpochLines:
    """Prints each epoch's figures, once."""

    def __init__(self, run: stored_run.Run, epochs: int) -> None:
        self._run, self._epochs, self._step, self._seen = run, epochs, 0, (0.0, "")

    def __call__(self, display: Display) -> None:
        summary = self._run.summary()
        if (state := (summary.updated // 2, summary.status)) == self._seen:
            return
        self._seen = state
        for row in (row for row in self._run.history("validations") if row["step"] > self._step):
            self._step, epoch = row["step"], row["stage"]
            clocks = ("step", "stage", "drawings", "seconds", "worker_seconds")
            figures = (f"{k}: {v:.4f}" for k, v in row.items() if k not in clocks and v is not None)
            display.note(" - ".join([f"Epoch {epoch}/{self._epochs}", *figures]))
