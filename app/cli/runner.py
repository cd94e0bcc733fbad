"""What every command shares: option groups, `--json`, and errors as messages with exit statuses."""

import functools
import inspect
import json
import signal
import sys
from collections.abc import Callable
from typing import Any

import typer

from trainers.errors import SketchrayError

from .argv import Invocation, flat_parameters, grouped
from .options import Common
from .result import Result

# Given a Jobs API, the first are sent there. So are the second, unless we know the storage.
ON_THE_CLUSTER = (
    *("demo", "train", "resume", "sweep", "profile"),
    *("prepare", "evaluate", "predict", "devices", "doctor"),
)
ON_STORAGE = ("runs", "logs", "stop", "delete", "clean", "export")


def as_command(function: Callable[..., Result]) -> Callable[..., None]:
    """Typer sees each parameter that is a dataclass as that class's fields."""

    def command(**given: Any) -> None:
        arguments = grouped(function, given)
        name, common = function.__name__, arguments["common"]
        work = functools.partial(function, **arguments)
        if common.cluster_address.is_jobs_api and (
            name in ON_THE_CLUSTER or (name in ON_STORAGE and not common.chosen_storage)
        ):
            from .as_job import run_as_job

            invocation = Invocation(given.pop("context").command, given)
            work = functools.partial(run_as_job, invocation, common)
        raise typer.Exit(_run(work, common))

    by_name = inspect.Parameter.KEYWORD_ONLY
    parameters = {"context": inspect.Parameter("context", by_name, annotation=typer.Context)}
    parameters |= {p.name: p.replace(kind=by_name) for p in flat_parameters(function)}
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    return command


def _run(command: Callable[[], Result], common: Common) -> int:
    terminal = common.terminal
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up too
    try:
        result = command()
        data, status = result.data, result.status
        if result.view is not None and (not common.json or result.status):
            common.terminal.show(result.view)
    except (SketchrayError, OSError) as error:
        data, status = {"error": str(error)}, getattr(error, "exit_status", 1)
        terminal.note(f"Error: {error}", "red")
    except KeyboardInterrupt:
        data, status = {"error": "Interrupted."}, 130
        terminal.warn("Interrupted.")
    finally:
        signal.signal(signal.SIGTERM, before)
    if common.json:
        print(json.dumps(data), file=sys.stdout, flush=True)
    return status
