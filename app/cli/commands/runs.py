"""Commands for the runs in storage. None starts Ray."""

from dataclasses import dataclass
from typing import Annotated

import typer

from ..options import Common

RunName = Annotated[str, typer.Argument(metavar="RUN", help="A name that `sketchray runs` lists.")]


@dataclass(kw_only=True)
class Runs:
    """List the runs, sweeps and running profiles, or show one."""

    common: Common
    name: Annotated[str | None, typer.Argument(metavar="RUN", help="Show this one in full.")] = None
    history: Annotated[
        bool, typer.Option("--history", help="With RUN and --json: add every step and validation.")
    ] = False


@dataclass(kw_only=True)
class Logs:
    """Print what Ray, TensorFlow and the workers said."""

    name: RunName
    common: Common
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the run ends.")] = False


@dataclass(kw_only=True)
class Stop:
    """Save a checkpoint and end a run, every trial of a sweep, or a profile."""

    name: RunName
    common: Common


@dataclass(kw_only=True)
class Delete:
    """Remove runs, with their checkpoints and models. A sweep goes with its trials."""

    names: Annotated[list[str], typer.Argument(metavar="RUN", help="Runs that have ended.")]
    common: Common


@dataclass(kw_only=True)
class Clean:
    """Remove the cached datasets that no run or command needs."""

    common: Common
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False
