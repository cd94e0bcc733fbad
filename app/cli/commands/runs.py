"""Commands for the runs in storage. None starts Ray."""

import sys
import time
from typing import Annotated, get_args

import typer

from ..options import Common
from ..result import Result

RunName = Annotated[str, typer.Argument(metavar="RUN", help="A name that `sketchray runs` lists.")]


def runs(
    common: Common,
    name: Annotated[
        str | None, typer.Argument(metavar="RUN", help="Show this one in full.")
    ] = None,
    history: Annotated[
        bool, typer.Option("--history", help="With RUN and --json: add every step and validation.")
    ] = False,
) -> Result:
    """List the runs, sweeps and running profiles, or show one."""
    from trainers.runs.profile import Profile, profile_file, unsaved_profiles
    from trainers.runs.run import Run, Series
    from trainers.runs.sweep import Sweep

    from ...runs import manage
    from ..reports import describe_profile, describe_run, describe_sweep, run_table

    if name is not None:
        if sweep := Sweep.find(common.location, name):
            return describe_sweep(sweep)
        if manage.is_saved_profile(common.location, name):
            return describe_profile(Profile.read(profile_file(common.location, name)))
        run = manage.run_or_sweep(common.location, name)
        result = describe_run(run)
        if history:
            result.data["history"] = {kind: run.history(kind) for kind in get_args(Series)}
        return result
    summaries = sorted((run.summary() for run in Run.all(common.location)), key=lambda s: s.created)
    sweeps = [sweep.run.summary() for sweep in Sweep.all(common.location)]
    profiles = [run.summary() for run in unsaved_profiles(common.location)]
    nothing = f"There are no runs in {common.location} yet. Try `sketchray demo`."
    return Result(
        {
            "runs": [summary.model_dump(mode="json") for summary in summaries],
            "sweeps": [summary.model_dump(mode="json") for summary in sweeps],
            **(
                {"profiles": [each.model_dump(mode="json") for each in profiles]}
                if profiles
                else {}
            ),
        },
        run_table(summaries, sweeps, profiles) if summaries or sweeps or profiles else nothing,
    )


def logs(
    name: RunName,
    common: Common,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the run ends.")] = False,
) -> Result:
    """Print what Ray, TensorFlow and the workers said."""
    from trainers.runs.pace import pace_of

    from ...runs.manage import run_or_sweep

    run, shown = run_or_sweep(common.location, name), 0
    while True:
        more_to_come = follow and run.summary().is_live
        log = run.log.read()
        if not common.json:
            sys.stdout.buffer.write(log[shown:])
            sys.stdout.flush()
        if not more_to_come:
            return Result({"name": name, "log": log.decode(errors="replace")}, None)
        shown = len(log)
        time.sleep(max(1, pace_of(run.folder).look))


def stop(name: RunName, common: Common) -> Result:
    """Save a checkpoint and end a run, every trial of a sweep, or a profile."""
    from ...jobs.connection import call_off
    from ...runs import manage

    with common.terminal.progress("Stopping"):
        run = manage.find(common.location, name)
        is_live = run and run.summary().is_live
        called_off = not is_live and call_off(name, common.location, common.cluster_address)
        if called_off and not manage.find(common.location, name):
            return Result({"name": name, "status": "stopped"}, f"Stopped {name} before it began.")
        if not manage.is_saved_profile(common.location, name):
            manage.stop(manage.run_or_sweep(common.location, name))
    if not (manage.find(common.location, name) or manage.is_saved_profile(common.location, name)):
        return Result(
            {"name": name, "status": "stopped"}, f"Stopped {name}, with nothing measured."
        )
    return runs(common, name)


def delete(
    names: Annotated[list[str], typer.Argument(metavar="RUN", help="Runs that have ended.")],
    common: Common,
) -> Result:
    """Remove runs, with their checkpoints and models. A sweep goes with its trials."""
    from ...runs import manage

    kept = list(map(str, manage.delete(common.location, names)))
    notes = [f"{folder} stays, with the files that Sketchray didn't make." for folder in kept]
    return Result(
        {"deleted": names, "kept": kept}, " ".join([f"Deleted {', '.join(names)}.", *notes])
    )


def clean(
    common: Common,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
) -> Result:
    """Remove the cached datasets that no run or command needs."""
    from ...console.format import counted
    from ...data.cache import clean

    removed = clean(common.location, dry_run)
    freed = sum(removed.values())
    verdict = f"{'Would remove' if dry_run else 'Removed'} {counted(len(removed), 'dataset')}"
    return Result(
        {"removed": list(removed), "bytes": freed, "dry_run": dry_run},
        "\n".join([*removed, f"{verdict}, of {freed / 1e6:,.1f} MB."]),
    )
