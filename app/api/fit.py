"""Keras's `fit`, on several workers."""

from collections.abc import Sequence
from typing import Any, Unpack

import keras

from trainers.errors import InputError, RunFailed
from trainers.runs import run as stored_run
from trainers.training.fit.arguments import FitArguments, callbacks_in
from trainers.training.fit.user_errors import saved_error

from ..requests.kinds import ResumeRequest, TrainRequest
from .handles import Run
from .keywords import RunOptions, spelled_out
from .launch import with_name_and_storage
from .staging import StagedFit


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
    *,
    resume: bool = False,
    **options: Unpack[RunOptions],
) -> keras.callbacks.History:
    """Train a compiled model as `model.fit` would, on a worker for each free GPU.

        history = sketchray.fit(model, x, y, batch_size=512, epochs=3, workers=2)

    The arguments from `x` to `validation_freq` are those of Keras's `fit`. The model, its
    optimizers and the callbacks end as Keras would leave them, also after an interrupt.

    Args:
        model: A compiled Keras 3 model. It may have its own `train_step`.
        x: Arrays, a DataFrame, a `PyDataset`, a `tf.data.Dataset` or a generator.
        batch_size: The rows of one step, which the workers divide among them.
        resume: If a run with this `name` exists, go on from its last checkpoint. If that run has
            finished, take its weights and its History, and train nothing.

    Returns:
        Keras's `History`. Its attribute `run` is the stored `Run`.

    Raises:
        InputError: Before training, for an argument that the workers can't honour.
        RunFailed: If training can't go on. An error in your own code keeps its own type.
    """
    arguments = FitArguments(
        x=x,
        y=y,
        batch_size=batch_size,
        epochs=epochs,
        verbose=verbose,
        callbacks=callbacks,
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
    )
    if resume and not options.get("name"):
        raise InputError("resume=True needs the `name` of the run.")
    history = _history_among(callbacks)
    if epochs <= initial_epoch:
        return history

    keywords = with_name_and_storage(options, "fit")
    stored = stored_run.Run.named(keywords["storage"], keywords["name"])
    staged = StagedFit(model, arguments, keywords, history)
    history.run = Run(stored, options.get("address"), bool(verbose))
    model.history = history
    goes_on = resume and stored.is_created()
    try:
        (_resume if goes_on else _start)(history.run, stored, staged, keywords)
    except RunFailed:
        error = staged.data_error or saved_error(stored.last_attempt(), staged.inventory.classes)
        if error is None:
            raise
        raise error from error.__cause__
    return history


def _history_among(callbacks: Any) -> keras.callbacks.History:
    """As in Keras, a History among the callbacks is the one that is returned."""
    given = (each for each in callbacks_in(callbacks) if isinstance(each, keras.callbacks.History))
    history = next(given, keras.callbacks.History())
    history.on_train_begin()
    return history


def _start(run: Run, stored: stored_run.Run, staged: StagedFit, keywords: dict[str, Any]) -> None:
    with staged.stored(keywords["storage"]) as folder:
        try:
            run.launch(TrainRequest.of(data=folder, recipe=staged.recipe, **keywords), wait=True)
        finally:
            if stored.is_created() and stored.record.dataset == folder.uri:
                _collect(stored, staged)
            else:  # It was refused before it had a name.
                folder.delete()


def _resume(run: Run, stored: stored_run.Run, staged: StagedFit, keywords: dict[str, Any]) -> None:
    """The run goes on with its own copy of the program. A finished one only gives its results."""
    epochs = staged.recipe["budget"]["epochs"]
    is_finished = run.status == "finished"
    is_same = stored.record.dataset_id.startswith(staged.fingerprint())
    if not is_same or (is_finished and epochs != stored.config().budget.epochs):
        raise InputError(
            f"The run {run.name!r} had another model, loss, optimizer, data or arguments.",
            remedy="Choose another name, or delete that run.",
            setting="name",
            code="name_taken",
        )
    if is_finished:
        print(f"The run {run.name} has finished already. These are its weights and its History.")
        _collect(stored, staged)
        return
    keywords = {key: value for key, value in keywords.items() if key != "seed"}
    with staged.serving(stored.find_dataset() or stored.dataset):
        try:
            run.launch(ResumeRequest.of(epochs=epochs, **keywords), wait=True)
        finally:
            _collect(stored, staged)


def _collect(stored: stored_run.Run, staged: StagedFit) -> None:
    """Take back what the run ended with. Only an unfinished run keeps its data, for resuming."""
    result = stored.last_attempt().result()
    if result and result.ending != "paused":
        staged.take_back(stored.callback_states.read())
    if stored.summary().status == "finished" and (folder := stored.find_dataset()):
        folder.delete()
