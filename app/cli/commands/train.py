"""Commands that train."""

from typing import TYPE_CHECKING, Annotated

import typer

from ..launch_options import NewRun, TrainOptions
from ..options import Assignments, Budgeting, Changes, Common, Hardware
from ..result import Result

if TYPE_CHECKING:
    from ...cluster.session import Cluster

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
    budgeting: Budgeting,
    hardware: Hardware,
    common: Common,
    name: Annotated[
        str | None, typer.Argument(metavar="RUN", help="A name that `sketchray runs` lists.")
    ] = None,
    lost: Annotated[
        bool, typer.Option("--lost", help="In place of RUN: all whose driver has died, in turn.")
    ] = False,
    assignments: Assignments = None,
    data: Annotated[
        list[str] | None,
        typer.Option(
            "--data", metavar="DATA", help="Its dataset or its files, if they have moved."
        ),
    ] = None,
) -> Result:
    """Continue a run or a sweep. A budget counts from the run's first step."""
    from trainers.errors import InputError

    from ...config.build import parse_assignments

    if lost == (name is not None):
        raise InputError("Give the name of a run or a sweep, or else --lost.")
    changes = parse_assignments(assignments or []) + budgeting.changes() + hardware.changes()
    with common.cluster() as cluster:
        if name is not None:
            return _resume_one(name, changes, data or [], cluster, common)
        return _resume_lost(changes, data or [], cluster, common)


def _resume_one(
    name: str, changes: Changes, data: list[str], cluster: "Cluster", common: Common
) -> Result:
    from trainers.runs.run import Run
    from trainers.runs.sweep import Sweep

    from ...runs.resume import resume
    from ...sweeps import driver
    from ..reports import describe_run, describe_sweep

    if sweep := Sweep.find(common.location, name):
        driver.resume(sweep, changes, data, cluster, common.terminal)
        return describe_sweep(sweep, judge=True)
    run = Run.open(common.location, name)
    return describe_run(run, resume(run, changes, data, cluster, common.terminal))


def _resume_lost(changes: Changes, data: list[str], cluster: "Cluster", common: Common) -> Result:
    """One that fails doesn't hold up the rest. One that is stopped ends the command."""
    from trainers.errors import InputError

    from ...runs import manage

    results = []
    for run in manage.lost(common.location):
        try:
            results.append(_resume_one(run.name, changes, data, cluster, common))
        except InputError as error:
            about = {"name": run.name, "status": "lost", "error": str(error)}
            results.append(Result(about, f"{run.name} stays lost: {error}", 1))
        common.terminal.show(results[-1].view or "")
        if results[-1].data["status"] == "stopped":
            break
    status = max((result.status for result in results), default=0)
    view = None if results else "No run or sweep is lost."
    return Result({"resumed": [result.data for result in results]}, view, status)
