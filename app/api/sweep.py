"""`sweep`, for strokes or for any Keras model."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Unpack

from trainers.runs import sweep as stored_sweep

from ..requests.kinds import SweepRequest
from ..sweeps.space import DEFAULT_TRIALS
from .handles import Sweep
from .keywords import Path, ProfileOptions, spelled_out
from .launch import code_as_files, refuse_keras_arguments, with_name_and_storage


@spelled_out
def sweep(
    data: Any,
    *arrays: Any,
    space: Path | Mapping[str, Any] | None = None,
    metric: str | None = None,
    mode: Literal["auto", "min", "max"] = "auto",
    trials: int | None = None,
    concurrency: int | None = None,
    resume: bool = False,
    wait: bool = True,
    verbose: bool = True,
    **options: Unpack[ProfileOptions],
) -> Sweep:
    """Search for the best settings. `sweep.best.model` is then the winner.

    `sweep(build, x, y, space=..., ...)` tunes any Keras model. `build(**params)` returns a compiled
    model, `space` has the values of its parameters, and the other arguments are those of `fit`.
    Trials are ranked by `metric`, which is `val_loss` by default. With `resume`, it goes on with
    the sweep of that `name` if there is one.

    `sweep(DATA, ...)` does what `sketchray sweep` does, and takes what `train` takes.
    """
    keywords = with_name_and_storage(options, "sweep")
    stored = stored_sweep.Sweep.named(keywords["storage"], keywords["name"]).run
    handle = Sweep(stored, options.get("address"), verbose)
    if callable(data):
        from .fit_sweep import StagedSweep

        staged = StagedSweep(data, arrays, _small_choices_as_a_grid(space, trials), keywords)
        search = {"trials": trials, "concurrency": concurrency} | staged.goal(metric, mode)
        return staged.launch(handle, stored, search, resume, wait)

    refuse_keras_arguments("sweep", arrays, options)
    if metric or mode != "auto" or resume:
        raise TypeError("sweep() takes `metric`, `mode` and `resume` only after a build function.")
    with code_as_files(keywords) as keywords:
        request = SweepRequest.of(
            data=data, space=space, trials=trials, concurrency=concurrency, **keywords
        )
        return handle.launch(request, wait)


def _small_choices_as_a_grid(space: Any, trials: int | None) -> Any:
    """Return the space, as a grid if it is small.

    Where the trials suffice for every combination, draws would only repeat some of them.
    """
    if not isinstance(space, Mapping):
        return space
    are_lists = all(isinstance(values, list | tuple | range) for values in space.values())
    if are_lists and math.prod(map(len, space.values())) <= (trials or DEFAULT_TRIALS):
        return {name: {"grid": values} for name, values in space.items()}
    return space
