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
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from rich.console import RenderableType

from app.terminal import Terminal
from trainers.errors import SketchrayError

if TYPE_CHECKING:
    from app.cluster import Cluster
    from trainers.storage import Location


G = TypeVar("G")

# Given a Jobs API, the first are sent there. So are the second, unless we know the storage.
ON_THE_CLUSTER = (
    *("demo", "train", "resume", "sweep", "profile"),
    *("prepare", "evaluate", "predict", "devices", "doctor"),
)
ON_STORAGE = ("runs", "logs", "stop", "delete", "clean", "export")


@dataclass
class Result:
    data: dict[str, Any]  # for --json
    view: RenderableType | None
    status: int = 0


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
        typer.Option(
            metavar="HOST:PORT|URL",
            help="Join this Ray cluster, or send the command to this Jobs API. Else RAY_ADDRESS.",
        ),
    ] = None
    json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object. All else goes to standard error.")
    ] = False

    @functools.cached_property
    def terminal(self) -> Terminal:
        return Terminal(results_to_stderr=self.json)

    @property
    def location(self) -> "Location":
        from app.sharing import lasting
        from trainers.storage import default_storage

        return lasting(self.storage or default_storage())

    @property
    def chosen_storage(self) -> str | None:
        return self.storage or os.environ.get("SKETCHRAY_STORAGE") or None

    @property
    def jobs_url(self) -> str | None:
        address = self.address or os.environ.get("RAY_ADDRESS", "")
        return address if address.startswith(("http://", "https://")) else None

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

    def command(**given: Any) -> None:
        arguments = {
            name: group_from(groups[name], given) if name in groups else given[name]
            for name in inspect.signature(function).parameters
        }
        name, common = function.__name__, arguments["common"]
        work = functools.partial(function, **arguments)
        if common.jobs_url and (
            name in ON_THE_CLUSTER or (name in ON_STORAGE and not common.chosen_storage)
        ):
            from app.commands.jobs import run_as_job

            work = functools.partial(run_as_job, name, given, common)
        raise typer.Exit(_run(work, common))

    parameters = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in parameters]
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def group_from(group: type[G], given: dict[str, Any]) -> G:
    return group(**{field.name: given[field.name] for field in dataclasses.fields(group)})  # type: ignore[arg-type]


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
