"""The command line. Commands import what they need when they run, so `--help` stays instant."""

import gc
from collections.abc import Callable

import typer

from app.commands import data, explore, jobs, machine, runs, score, train
from app.commands.frame import Result, as_command

_COMMANDS: dict[str, list[Callable[..., Result]]] = {
    "Train": [train.demo, train.train, train.resume, explore.sweep, explore.profile],
    "Models": [score.evaluate, score.predict, score.export],
    "Data": [data.download, data.inspect, data.convert, data.prepare],
    "Runs": [runs.runs, runs.logs, runs.stop, runs.delete, runs.clean],
    "Machines": [jobs.dashboard, jobs.submit, machine.devices, machine.doctor],
}


def build_cli() -> typer.Typer:
    cli = typer.Typer(
        help="Train Keras models on Quick, Draw! strokes with Ray. Start with `sketchray demo`.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    for panel, commands in _COMMANDS.items():
        for command in commands:
            cli.command(rich_help_panel=panel)(as_command(command))
    cluster = typer.Typer(help="Check a cluster file, or end the local head.", no_args_is_help=True)
    for command in (jobs.check, jobs.down):
        cluster.command()(as_command(command))
    cli.add_typer(cluster, name="cluster", rich_help_panel="Machines")
    return cli


def main() -> None:
    try:
        build_cli()(prog_name="sketchray")
    finally:
        gc.freeze()  # Collecting Ray's and TensorFlow's objects on the way out takes seconds.
