"""Commands that train."""

from typing import Annotated

import typer

from ..launch_options import NewRun, TrainOptions
from ..options import Assignments, Budgeting, Changes, Common, Hardware
from ..result import Result
from .runs import RunName

REAL_DATA = """
These doodles were generated. For real ones:

  sketchray download quickdraw --per-class 1000
  sketchray train quickdraw

Kaggle's train_simplified folder works as it is."""


def demo(new: NewRun, budgeting: Budgeting, hardware: Hardware, common: Common) -> Result:
    """Train two workers on generated doodles, offline."""

    from ...data.builtin import DOODLES
    from ...runs.launch import Launch, start
    from ..reports import describe_run

    two_workers: Changes = [("resources.workers", 2)]
    flags, storage = budgeting.changes() + hardware.changes(), common.location
    config = new.configure("demo", flags, storage, two_workers)
    with common.cluster(fewest_cpus=2) as cluster:
        cards = sum(node.get("GPU", 0) for node in cluster.capacity(config.resources))
        if (
            cards == 1
            and config.resources.workers == (2, 2)
            and not config.resources.wants_cpu_only
        ):
            config = new.configure(
                "demo", flags, storage, [*two_workers, ("resources.gpus_per_worker", 0.5)]
            )
        run, summary = start(
            Launch(new.name_or("demo"), [DOODLES], config, storage), cluster, common.terminal
        )
    result = describe_run(run, summary)
    if not result.status and result.view:
        common.terminal.show(result.view)
        result.view = None
        common.terminal.show(REAL_DATA)
    return result


def train(options: TrainOptions, common: Common) -> Result:
    """Train a model."""
    from ...runs.launch import start
    from ..reports import describe_run

    with common.cluster() as cluster:
        run, summary = start(
            options.launch(common.location, cluster.capacity), cluster, common.terminal
        )
    return describe_run(run, summary)


def resume(
    name: RunName,
    budgeting: Budgeting,
    hardware: Hardware,
    common: Common,
    assignments: Assignments = None,
    data: Annotated[
        list[str] | None,
        typer.Option(
            "--data", metavar="DATA", help="Its dataset or its files, if they have moved."
        ),
    ] = None,
) -> Result:
    """Continue a run or a sweep. A budget counts from the run's first step."""
    from trainers.runs.run import Run
    from trainers.runs.sweep import Sweep

    from ...config.build import parse_assignments
    from ...runs.resume import resume
    from ...sweeps import driver
    from ..reports import describe_run, describe_sweep

    changes = parse_assignments(assignments or []) + budgeting.changes() + hardware.changes()
    if sweep := Sweep.find(common.location, name):
        with common.cluster() as cluster:
            driver.resume(sweep, changes, data or [], cluster, common.terminal)
        return describe_sweep(sweep, judge=True)
    run = Run.open(common.location, name)
    with common.cluster() as cluster:
        summary = resume(run, changes, data or [], cluster, common.terminal)
    return describe_run(run, summary)
