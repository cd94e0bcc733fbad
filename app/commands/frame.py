"""What every command shares: option groups, `--json`, and errors as messages with exit statuses."""

import dataclasses
import functools
import inspect
import json
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import RenderableType

from app.terminal import Terminal
from trainers.errors import SketchrayError

if TYPE_CHECKING:
    from app.cluster import Cluster
    from trainers.storage import Location


@dataclass
class Result:
    data: dict[str, Any]  # for --json
    view: RenderableType | None
    failed: bool = False


@dataclass
class Common:
    storage: Annotated[
        str | None,
        typer.Option(
            metavar="PATH|URI",
            help="Where runs and cached datasets go. Else SKETCHRAY_STORAGE, else ~/.sketchray.",
        ),
    ] = None
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Join this Ray cluster. Else RAY_ADDRESS, if set."),
    ] = None
    json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object. All else goes to standard error.")
    ] = False

    @functools.cached_property
    def terminal(self) -> Terminal:
        return Terminal(results_to_stderr=self.json)

    @property
    def location(self) -> "Location":
        from trainers.storage import Location

        return Location.of(self.storage or os.environ.get("SKETCHRAY_STORAGE") or "~/.sketchray")

    def cluster(self, fewest_cpus: int = 1) -> "Cluster":
        from app.cluster import Cluster

        return Cluster(self.address, self.terminal, fewest_cpus)


def as_command(function: Callable[..., Result]) -> Callable[..., None]:
    """Typer sees each parameter that is a dataclass as that class's fields."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(function).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(groups[parameter.name]).parameters.values()
        else:
            parameters.append(parameter)

    def command(**arguments: Any) -> None:
        for name, group in groups.items():
            fields = dataclasses.fields(group)
            arguments[name] = group(**{field.name: arguments.pop(field.name) for field in fields})
        raise typer.Exit(_run(functools.partial(function, **arguments), arguments["common"]))

    parameters = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in parameters]
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def _run(command: Callable[[], Result], common: Common) -> int:
    terminal = common.terminal
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up too
    try:
        result = command()
        data, status = result.data, int(result.failed)
        if result.view is not None and (not common.json or result.failed):
            terminal.show(result.view)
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
