"""The commands that are requests, under their headings in `--help`.

Each class stands for the request of the same name, and its fields are that request's flags.
"""

import inspect
from collections.abc import Callable
from typing import Any

from .commands import data, devices, models, runs, train
from .options import flat_parameters

Command = Callable[..., Any]

COMMANDS: dict[str, list[Command]] = {
    "Train": [train.Demo, train.Train, train.Resume, train.Sweep, train.Profile],
    "Models": [models.Evaluate, models.Predict, models.Export],
    "Data": [data.Download, data.Inspect, data.Convert, data.Prepare],
    "Runs": [runs.Runs, runs.Logs, runs.Stop, runs.Delete, runs.Clean],
    "Machines": [devices.Devices, devices.Doctor],
}


def name_of(command: Command) -> str:
    return command.__name__.lower()


def flags_of(name: str) -> dict[str, inspect.Parameter]:
    (command,) = (each for group in COMMANDS.values() for each in group if name_of(each) == name)
    return {parameter.name: parameter for parameter in flat_parameters(command)}
