"""The command line. Commands import what they need when they run, so `--help` stays instant."""

import functools
import gc
import json
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from .commands import data, devices, jobs, models, runs, search, train
from .result import Result
from .runner import OWN_PROCESS, as_command

_COMMANDS: dict[str, list[Callable[..., Result]]] = {
    "Train": [train.demo, train.train, train.resume, search.sweep, search.profile],
    "Models": [models.evaluate, models.predict, models.export],
    "Data": [data.download, data.inspect, data.convert, data.prepare],
    "Runs": [runs.runs, runs.logs, runs.stop, runs.delete, runs.clean],
    "Machines": [jobs.dashboard, jobs.submit, devices.devices, devices.doctor],
}


class _Program(TyperGroup):
    def invoke(self, context: Any) -> Any:
        """Typer explains a mistake in the words by itself. With --json, a script gets it too."""
        wants_json = "--json" in context.args
        try:
            return super().invoke(context)
        except typer.TyperException as error:
            if wants_json and hasattr(error, "format_message"):
                print(json.dumps({"error": error.format_message()}))
            raise


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"sketchray {version('sketchray')}")
        raise typer.Exit


def _options_of_the_program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def build_cli() -> typer.Typer:
    cli = typer.Typer(
        help="Train Keras models on Quick, Draw! strokes with Ray. Start with `sketchray demo`.",
        cls=_Program,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        callback=_options_of_the_program,
    )
    for panel, commands in _COMMANDS.items():
        for command in commands:
            cli.command(rich_help_panel=panel)(as_command(command))
    cluster = typer.Typer(
        help="Write or check a cluster file, or end the local head.", no_args_is_help=True
    )
    for command in (jobs.init, jobs.check, jobs.down):
        cluster.command()(as_command(command))
    cli.add_typer(cluster, name="cluster", rich_help_panel="Machines")
    return cli


@functools.cache
def program() -> Any:
    """Typer's group of all commands, to parse words with."""
    return typer.main.get_group(build_cli())


def main() -> None:
    try:
        build_cli()(prog_name="sketchray", obj=OWN_PROCESS)
    finally:
        gc.freeze()  # Collecting Ray's objects on the way out takes seconds.
