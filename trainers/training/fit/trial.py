"""What sets one trial of a sweep apart: its arguments of `fit`, and its callbacks' files."""

import inspect
import posixpath
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from trainers.data.fit_data import FitData, FitManifest
from trainers.training.fit.arguments import callbacks_in
from trainers.training.fit.sources import ArraySource, Order

TUNABLE = ("batch_size", "epochs", "shuffle")  # of the arguments of `fit`


class Trial(NamedTuple):
    """What a sweep gives to its `callbacks`, if that is a function."""

    name: str
    params: dict[str, Any]


def build_model(
    build: Callable[..., keras.Model], params: Mapping[str, Any], tuned: Collection[str]
) -> keras.Model:
    """`build` gets the `tuned` arguments of `fit` only if it has a parameter for them."""
    unwanted = {name for name in tuned if not takes(build, name)}
    return build(**{name: value for name, value in params.items() if name not in unwanted})


def takes(function: Callable[..., Any], keyword: str) -> bool:
    parameters = inspect.signature(function).parameters
    return keyword in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())


def data_for(trial: Trial, data: FitData, manifest: FitManifest) -> FitData:
    """Return the sweep's data as this trial uses it. The run's config has its epochs already."""
    if "shuffle" in manifest.tuned:
        data = data._replace(shuffle=bool(trial.params["shuffle"]))
    if "batch_size" in manifest.tuned:
        size = trial.params["batch_size"]
        data = data._replace(example=ArraySource(data.training, size, Order()).example())
        if "validation_batch_size" not in manifest.arguments:
            data = data._replace(validation_batch_size=size)
    if data.make_callbacks:
        return data._replace(callbacks=callbacks_in(data.make_callbacks(trial)))
    for callback in data.callbacks:
        _write_into_a_folder(callback, trial.name)
    return data


def _write_into_a_folder(callback: keras.callbacks.Callback, name: str) -> None:
    """Have one of Keras's callbacks write into a folder of this name, beside its usual file."""

    def moved(path: Any) -> str:
        folder, file = posixpath.split(str(path))
        return posixpath.join(folder, name, file)

    if isinstance(callback, keras.callbacks.ModelCheckpoint):
        callback.filepath = moved(callback.filepath)
    elif isinstance(callback, keras.callbacks.CSVLogger):
        callback.filename = moved(callback.filename)
        tf.io.gfile.makedirs(posixpath.dirname(callback.filename))
    elif isinstance(callback, keras.callbacks.TensorBoard):
        callback.log_dir = posixpath.join(callback.log_dir, name)
