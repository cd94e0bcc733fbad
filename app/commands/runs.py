"""Commands for the runs in storage. None starts Ray."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from app.commands.frame import Common, Result

if TYPE_CHECKING:
    from trainers.runs.records import Summary
    from trainers.runs.run import Run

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
    """List the runs, or show one."""
    from app.views import run_table
    from trainers.runs.run import Run

    if name is not None:
        run = Run.open(common.location, name)
        result = describe_run(run, run.summary())
        if history:
            result.data["history"] = {kind: run.history(kind) for kind in ("steps", "validations")}
        return result
    summaries = sorted((run.summary() for run in Run.all(common.location)), key=lambda s: s.created)
    nothing = f"There are no runs in {common.location} yet. Try `sketchray demo`."
    return Result(
        {"runs": [summary.model_dump(mode="json") for summary in summaries]},
        run_table(summaries) if summaries else nothing,
    )


def logs(
    name: RunName,
    common: Common,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the run ends.")] = False,
) -> Result:
    """Print what Ray, TensorFlow and the workers said."""
    from trainers.runs.run import Run

    run, shown = Run.open(common.location, name), 0
    while True:
        more_to_come = follow and run.summary().is_live
        log = run.log.read() if run.log.exists() else b""
        if not common.json:
            with suppress(BrokenPipeError):
                sys.stdout.buffer.write(log[shown:])
                sys.stdout.flush()
        if not more_to_come:
            return Result({"name": name, "log": log.decode(errors="replace")}, None)
        shown = len(log)
        time.sleep(1)


def stop(name: RunName, common: Common) -> Result:
    """Save a checkpoint and end a run."""
    from app import housekeeping
    from trainers.runs.run import Run

    run = Run.open(common.location, name)
    with common.terminal.progress("Stopping"):
        return describe_run(run, housekeeping.stop(run))


def delete(
    names: Annotated[list[str], typer.Argument(metavar="RUN", help="Runs that have ended.")],
    common: Common,
) -> Result:
    """Remove runs, with their checkpoints and models."""
    from app.housekeeping import check_deletable
    from trainers.runs.run import Run

    doomed = [Run.open(common.location, name) for name in names]
    for run in doomed:
        check_deletable(run)
    for run in doomed:
        run.folder.delete()
    return Result({"deleted": names}, f"Deleted {', '.join(names)}.")


def clean(common: Common) -> Result:
    """Remove the cached datasets that no run needs."""
    from app import housekeeping
    from app.sizing import counted

    removed = housekeeping.clean(common.location)
    freed = sum(removed.values())
    return Result(
        {"removed": list(removed), "bytes": freed},
        f"Removed {counted(len(removed), 'dataset')}, which freed {freed / 1e6:,.1f} MB.",
    )


def describe_run(run: "Run", summary: "Summary", judge: bool = False) -> Result:
    """With `judge`, a failed run makes the command fail."""
    from app.views import run_details
    from trainers.runs.records import ValidationReport

    found = ValidationReport.find(run.folder / "validation.json")
    report = found.model_dump() if found else None
    data = summary.model_dump(mode="json") | {"folder": str(run.folder), "validation": report}
    return Result(data, run_details(run, summary, report), judge and summary.status == "failed")
