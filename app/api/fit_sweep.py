"""A sweep over a function that builds Keras models. Each trial is a `fit`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from trainers.errors import InputError, did_you_mean, listed
from trainers.runs.run import Run
from trainers.runs.sweep import Sweep as StoredSweep
from trainers.training.fit.arguments import FitArguments
from trainers.training.fit.description import metric_directions
from trainers.training.fit.program import build_variables, has_own_step
from trainers.training.fit.trial import TUNABLE, Trial, build_model, takes

from ..requests.kinds import ResumeRequest, SweepRequest, as_plain_json
from ..sweeps.space import Space
from .handles import Sweep
from .launch import take_keras_arguments
from .staging import StagedFit


class StagedSweep(StagedFit):
    def __init__(
        self,
        build: Callable[..., keras.Model],
        arrays: Sequence[Any],
        space: Any,
        keywords: dict[str, Any],
    ) -> None:
        """Raises InputError, or whatever `build` raises for the first values of the space."""
        if isinstance(build, keras.Model) or space is None:
            raise InputError(
                "A sweep takes a function that returns a compiled model, and a `space` with the "
                'values of its parameters, as in space={"width": [64, 128]}.'
            )
        self._space = Space.read(as_plain_json(space))
        self._keywords = dict(keywords)
        arguments = take_keras_arguments("sweep", arrays, self._keywords)
        arguments.verbose = 0
        first_run = StoredSweep.named(keywords["storage"], keywords["name"]).trial_run(0)
        first = Trial(first_run.name, self._space.first_values())
        make_callbacks = arguments.callbacks if callable(arguments.callbacks) else None
        if make_callbacks:
            arguments.callbacks = make_callbacks(first)
        options = self._keywords | {"space": self._space.keys}
        super().__init__(build, arguments, options, make_callbacks=make_callbacks)
        self.tuned = self._tuned_arguments(build, arguments)

        # One model is built here, so that a mistake shows at once and with its own traceback.
        # It also stands for the others in the fingerprint.
        data = self._checked.data
        with tf.device("CPU"):
            self._model = build_model(build, first.params, self.tuned)
            build_variables(self._model, data.example, data.validation_example)

    def _tuned_arguments(self, build: Callable[..., Any], arguments: FitArguments) -> list[str]:
        """Return the arguments of `fit` that the space has. Raises InputError if one can't vary."""
        of_fit = [name for name in self._space.keys if name in vars(arguments)]
        tuned = [name for name in of_fit if name in TUNABLE]
        if others := [name for name in of_fit if name not in tuned and not takes(build, name)]:
            raise InputError(
                f"A sweep can't vary {others[0]}. Of the arguments of `fit`, it can vary "
                f"{listed(TUNABLE)}.",
                code="bad_value",
            )
        if "batch_size" in tuned and self._checked.has_own_batches:
            raise InputError(
                "This data comes in batches of its own, so a sweep can't vary batch_size. Pass "
                "arrays.",
                code="bad_value",
            )
        if "epochs" in tuned and arguments.initial_epoch:
            raise InputError("A sweep that varies epochs takes no initial_epoch.", code="bad_value")
        for name in {"batch_size", "epochs"}.intersection(tuned):
            ((kind, values),) = self._space.keys[name].items()
            if kind.endswith("uniform") or not all(type(n) is int and n >= 1 for n in values):
                raise InputError(f"{name} takes whole numbers from 1 up.", code="bad_value")
        return tuned

    def goal(self, metric: str | None, mode: str) -> dict[str, str]:
        """Return the metric that ranks the trials, and whether its `min` or its `max` is best."""
        metric = metric or "val_loss"
        if metric.startswith("val_") and self._checked.data.validation_example is None:
            raise InputError(
                f"The trials are ranked by {metric}, so they need validation_split or "
                "validation_data.",
                code="bad_value",
            )
        name = metric.removeprefix("val_")
        known = dict.fromkeys(self._model.get_metrics_result()) | metric_directions(self._model)
        if name not in known and not has_own_step(self._model):
            raise InputError(
                f"The model has no metric {name!r}. {did_you_mean(name, known)}", code="bad_value"
            )
        if mode == "auto":
            mode = _direction(name, known)
        return {"metric": metric, "mode": mode}

    def launch(
        self, handle: Sweep, stored: Run, search: dict[str, Any], resume: bool, wait: bool
    ) -> Sweep:
        if self._checked.streams and not wait:
            raise InputError("This call reads the tf.data.Dataset for the trials, so it must wait.")
        if resume and stored.is_created():
            return self._resume(handle, stored, search, wait)
        with self.stored(stored.storage) as folder:
            try:
                request = SweepRequest.of(
                    data=folder,
                    recipe=self.recipe,
                    space=self._space.keys,
                    **search,
                    **self._keywords,
                )
                return handle.launch(request, wait)
            finally:
                if not (stored.is_created() and stored.record.dataset == folder.uri):
                    folder.delete()  # It was refused before it had a name.

    def _resume(self, handle: Sweep, stored: Run, search: dict[str, Any], wait: bool) -> Sweep:
        is_same_data = stored.record.dataset_id.startswith(self.fingerprint())
        is_same_search = (
            handle.space == self._space.keys
            and stored.config().budget.epochs == self.recipe["budget"]["epochs"]
        )
        if not (is_same_data and is_same_search):
            raise InputError(
                f"The sweep {handle.name!r} had another model, space, data or arguments.",
                remedy="Choose another name, or delete that sweep.",
                setting="name",
                code="name_taken",
            )
        asked = search | {"trials": self._space.trial_count(search["trials"])}
        before = StoredSweep(stored).search()
        for name in ("metric", "mode", "trials", "prune"):
            if asked[name] != getattr(before, name):
                raise InputError(
                    f"The sweep {handle.name!r} had {name}={getattr(before, name)!r}, and this "
                    f"call has {asked[name]!r}.",
                    remedy="Pass what it had, or choose another name.",
                    setting="name",
                    code="name_taken",
                )
        if handle.status == "finished":
            return handle
        keywords = {key: value for key, value in self._keywords.items() if key != "seed"}
        with self.serving(stored.find_dataset() or stored.dataset):
            return handle.launch(ResumeRequest.of(**keywords), wait)


def _direction(name: str, known: Mapping[str, str | None]) -> str:
    """A model's own step may log a loss that is none of its metrics."""
    direction = "min" if name.endswith("loss") else known.get(name)
    if direction is None:
        raise InputError(
            f'Is a high {name} good, or a low one? Pass mode="max" or mode="min".', code="bad_value"
        )
    return direction
