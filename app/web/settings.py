"""A run's settings as people read them, and where the settings of several runs differ."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from trainers.runs.run import Run

from ..config.build import flattened
from ..console.format import shown


def fit_arguments(run: Run) -> dict[str, Any]:
    """Return the arguments of Keras's `fit`, with any epochs that resuming has added."""
    config = run.config()
    program = run.program()
    arguments: dict[str, Any] = dict(program.arguments) if program else {}
    data = {name: arguments.pop(name) for name in ("x", "y") if name in arguments}
    counts = {"batch_size": config.batch_size}
    if config.budget.epochs:
        counts["epochs"] = round(arguments.get("initial_epoch", 0) + config.budget.epochs)
    return data | counts | arguments


def settings_of(run: Run) -> dict[str, Any]:
    """Return its config by dotted key. A `fit` adds its model, its optimizers and its arguments."""
    settings = flattened(run.config().model_dump(mode="json"))
    if not (program := run.program()):
        return settings
    described = program.model_dump(include={"parameters", "loss"})
    described["layers"] = " ".join(layer.type for layer in program.layers)
    for number, optimizer in enumerate(program.optimizers, 1):
        described["optimizer" if number == 1 else f"optimizer{number}"] = optimizer
    return flattened(described) | program.arguments | settings


def differences(runs: Sequence[Run]) -> pd.DataFrame:
    """Return a row for each setting on which the runs differ.

    A setting that only one kind of run has is compared within that kind, and empty for the other.
    A `fit` of an older release, which stored no description, counts as a kind of its own.
    """
    settings = {run: settings_of(run) for run in runs}
    kinds = {run: (each["kind"], "layers" in each) for run, each in settings.items()}
    rows = {}
    for key in dict.fromkeys(key for each in settings.values() for key in each):
        having = {kinds[run] for run, each in settings.items() if key in each}
        alike = {run.name: each for run, each in settings.items() if kinds[run] in having}
        row = {name: shown(each[key]) if key in each else "" for name, each in alike.items()}
        if len(set(row.values())) > 1:
            rows[key] = [row.get(run.name, "") for run in runs]
    names = [run.name for run in runs]
    return pd.DataFrame.from_dict(rows, orient="index", columns=names).rename_axis("Setting")
