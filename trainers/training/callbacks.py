"""Keras's callbacks. They run on rank 0, and what they decide reaches all ranks at one step."""

import io
import os
import pickle
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import keras
import numpy as np

from trainers.errors import RunFailed
from trainers.runs.checkpoints import Position
from trainers.training.replicas import Replicas
from trainers.training.step import Step
from trainers.user_code import UserFile

THE_MODEL = "model"  # stands in a pickle for the model that is trained


def load_callbacks(name: str, model: keras.Model) -> list[Any]:
    """What the user's function makes, or else the callbacks that the Python API has pickled."""
    file = UserFile.named(name, "make")
    if file.function:
        made = file.load().target
    else:
        unpickler = _Unpickler(io.BytesIO(file.file.read_bytes()))
        unpickler.model = model
        made = unpickler.load().target
    found = keras.tree.flatten(made() if callable(made) else made)
    check_callbacks(found)
    return found


class _Unpickler(pickle.Unpickler):
    model: keras.Model

    def persistent_load(self, name: str) -> keras.Model:
        return self.model


def check_callbacks(callbacks: Sequence[Any]) -> None:
    for callback in callbacks:
        if not isinstance(callback, keras.callbacks.Callback):
            raise RunFailed(f"{callback!r} is not a keras.callbacks.Callback.")
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            raise RunFailed("Leave out BackupAndRestore: a run resumes from its own checkpoints.")


def states_of(callbacks: Sequence[Any]) -> list[dict[str, Any]]:
    """Their attributes that are plain data.

    A CSVLogger's belong with its open file, and Keras flips the sign of `min_delta` at each start.
    """
    return [
        {}
        if isinstance(each, keras.callbacks.CSVLogger)
        else {
            name: value
            for name, value in vars(each).items()
            if _is_plain(value) and name != "min_delta"
        }
        for each in callbacks
    ]


def restore_states(callbacks: Sequence[Any], states: Sequence[dict[str, Any]]) -> None:
    """Lists and dictionaries are changed in place, since their owner may have them too."""
    for callback, state in zip(callbacks, states, strict=False):
        for name, value in state.items():
            old = vars(callback).get(name)
            if type(old) is type(value) is list:
                old[:] = value
            elif type(old) is type(value) is dict:
                old.update(value)
            else:
                vars(callback)[name] = value


def _is_plain(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, int | float | str | np.ndarray | np.generic)


class Callbacks:
    """An epoch runs from one validation to the next. All ranks must call every method."""

    def __init__(
        self,
        replicas: Replicas,
        step: Step,
        position: Position,
        callbacks: Sequence[Any],
        **params: int,
    ) -> None:
        self._replicas, self._step, self._position = replicas, step, position
        self._any, self._own = bool(callbacks), list(callbacks) if replicas.is_chief else []
        self._before, self._after = (_overridden(callbacks, end) for end in ("begin", "end"))
        step.model.stop_training = False
        self.keras = keras.callbacks.CallbackList(self._own, model=step.model, verbose=0, **params)
        self.stop, self._logs = False, dict[str, Any]()
        self._batch, self._figures = 0, np.zeros(())  # of this epoch
        self._epoch: int | None = None

    def begin(self, saved: Sequence[np.ndarray]) -> None:
        if self._position.rate:
            self._step.model.optimizer.learning_rate = self._position.rate
            self._step.set_rate(self._position.rate)
        for callback in self._own if saved else ():
            if isinstance(callback, keras.callbacks.CSVLogger):
                callback.append = True
        self._known_rate = self._rate()
        self.keras.on_train_begin()
        if saved:
            self._batch, self._figures, self._epoch, states = pickle.loads(saved[0].tobytes())
            restore_states(self._own, states)
        self._hear(weights=True)

    def before_step(self, epoch: int, have_met: bool) -> None:
        if is_first := self._epoch is None:
            self._epoch, self._batch, self._figures = epoch, 0, np.zeros(())
            self.keras.on_epoch_begin(epoch)
        if self._before:
            self.keras.on_train_batch_begin(self._batch)
        if have_met and (is_first or self._before):
            self._hear(weights=is_first)

    def after_step(self, figures: np.ndarray, have_met: bool) -> None:
        self._figures = self._figures + figures
        if self._after and self._own:
            self.keras.on_train_batch_end(self._batch, self.training_logs())
        self._batch += 1
        if have_met and self._after:
            self._hear()

    def training_logs(self) -> dict[str, Any]:
        """Over this epoch so far."""
        return self._step.objective.logs(self._figures) if self._figures.ndim else {}

    def end_epoch(self, logs: dict[str, Any]) -> None:
        if self._epoch is not None:
            self._logs = dict(logs)
            self.keras.on_epoch_end(self._epoch, self._logs)
            self._epoch = None
            self._hear(weights=True)

    def end(self) -> None:
        optimizer = getattr(self._step.model, "optimizer", None)
        if (
            optimizer and optimizer.built
        ):  # One that keeps averages of the weights now puts them in.
            optimizer.finalize_variable_values(self._step.model.trainable_variables)
        self.keras.on_train_end(self._logs)
        self._hear(weights=True)

    def states(self) -> list[dict[str, Any]]:
        return states_of(self._own)

    def saved(self) -> list[np.ndarray]:
        """For a checkpoint."""
        if not self._any:
            return []
        state = self._batch, self._figures, self._epoch, self.states()
        return [np.frombuffer(pickle.dumps(state), np.uint8)]

    def _rate(self) -> float:
        """0 if it follows a schedule, which callbacks can't set."""
        rate = self._own and self._step.model.optimizer.learning_rate
        return float(rate.numpy()) if isinstance(rate, keras.Variable) else 0.0

    def _hear(self, weights: bool = False) -> None:
        if not self._any:
            return
        rate = self._rate()
        said = [bool(self._step.model.stop_training), rate != self._known_rate, rate]
        self.stop, has_changed, rate = self._replicas.table(said)[0].tolist()
        if has_changed:
            self._known_rate = self._position.rate = rate
            self._step.set_rate(rate)
        if weights:
            self._step.share_the_chiefs_weights()


def _overridden(callbacks: Sequence[Any], end: str) -> bool:
    """Only such hooks make the ranks meet once more in each step."""
    base, hooks = keras.callbacks.Callback, (f"on_batch_{end}", f"on_train_batch_{end}")
    return any(
        getattr(getattr(callback, hook), "__func__", None) is not getattr(base, hook)
        for callback in callbacks
        for hook in hooks
    )


def go_to(folder: str) -> None:
    """Users' code names files from where they launched it, if this machine has that folder."""
    with suppress(OSError):
        os.chdir(folder)
