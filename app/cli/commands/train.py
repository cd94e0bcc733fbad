"""Commands that train."""

from dataclasses import dataclass
from typing import Annotated

import typer

from ..options import Assignments, Budgeting, Common, Hardware, Splitting


@dataclass
class NewRun:
    name: Annotated[
        str | None, typer.Option(metavar="RUN", help="By default the recipe and the time.")
    ] = None
    set: Assignments = None
    batch_size: Annotated[
        int | None, typer.Option(metavar="N", help="The global batch, over all workers.")
    ] = None
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="For weights, sample order and augmentation.")
    ] = None
    track: Annotated[
        str | None, typer.Option(metavar="mlflow", help="Also log to MLFLOW_TRACKING_URI.")
    ] = None


@dataclass(kw_only=True)
class Training:
    data: Annotated[
        list[str],
        typer.Argument(metavar="DATA", help="Stroke files, a dataset, @quickdraw or @doodles."),
    ]
    recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="By default, one that suits data and budget."),
    ] = None
    new: NewRun
    budgeting: Budgeting
    hardware: Hardware
    splitting: Splitting


@dataclass(kw_only=True)
class Demo:
    """Train two workers on generated doodles, offline."""

    new: NewRun
    budgeting: Budgeting
    hardware: Hardware
    common: Common


@dataclass(kw_only=True)
class Train:
    """Train a model."""

    training: Training
    common: Common


@dataclass(kw_only=True)
class Sweep:
    """Search for the best config. Budget and hardware are each trial's, and --max-cost is all's."""

    training: Training
    space: Annotated[
        str | None, typer.Option(metavar="FILE", help="What to vary. By default, the optimizer.")
    ] = None
    trials: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="By default 12, or the whole grid.")
    ] = None
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="By default, as many trials as fit.")
    ] = None
    common: Common


@dataclass(kw_only=True)
class Profile:
    """Measure what more workers or a larger batch would gain, and what an epoch costs."""

    training: Training
    worker_counts: Annotated[
        str | None, typer.Option(metavar="1,2,4", help="By default, doubling up to all that fit.")
    ] = None
    batch_sizes: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="By default the batch size, and 2 and 4 times it."),
    ] = None
    seconds: Annotated[float, typer.Option(metavar="S", min=0.5, help="For each trial.")] = 8
    common: Common


@dataclass(kw_only=True)
class Resume:
    """Continue a run or a sweep. A budget counts from the run's first step."""

    budgeting: Budgeting
    hardware: Hardware
    common: Common
    name: Annotated[
        str | None, typer.Argument(metavar="RUN", help="A name that `sketchray runs` lists.")
    ] = None
    lost: Annotated[
        bool, typer.Option("--lost", help="In place of RUN: all whose driver has died, in turn.")
    ] = False
    set: Assignments = None
    data: Annotated[
        list[str] | None,
        typer.Option(
            "--data", metavar="DATA", help="Its dataset or its files, if they have moved."
        ),
    ] = None
