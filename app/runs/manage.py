"""Find, stop and delete runs and sweeps."""

import time
from collections.abc import Sequence

from trainers.errors import InputError
from trainers.runs.records import Process, Summary
from trainers.runs.run import Run
from trainers.runs.sweep import Sweep
from trainers.storage import Location


def find(storage: Location, name: str) -> Run | None:
    either = (Sweep.named(storage, name).run, Run.named(storage, name))
    return next((run for run in either if run.is_created()), None)


def run_or_sweep(storage: Location, name: str) -> Run:
    return find(storage, name) or Run.open(storage, name)  # The second raises, with a suggestion.


def driven_by(storage: Location, pid: int) -> Run | None:
    """The run or sweep whose latest driver was that process of this machine."""
    here = Process.this()
    for run in (*(sweep.run for sweep in Sweep.all(storage)), *Run.all(storage)):
        driver = run.summary().driver
        if driver and (driver.pid, driver.namespace) == (pid, here.namespace):
            return run
    return None


def stop(run: Run) -> Summary:
    """Ask the run to save and end, and wait until it has."""
    while (summary := run.summary()).is_live:
        run.last_attempt().request_stop()  # again each time, in case it has restarted meanwhile
        time.sleep(0.5)
    return summary


def delete(storage: Location, names: Sequence[str]) -> list[Location]:
    """Returns the folders that stay, because they hold files of the user's."""
    doomed = list(
        dict.fromkeys(run for name in names for run in with_trials(run_or_sweep(storage, name)))
    )
    delete_folders(doomed)
    return [run.folder for run in doomed if run.folder.exists()]


def with_trials(run: Run) -> list[Run]:
    trials = (standing.run for standing in Sweep(run).standings())
    return [run, *(trial for trial in trials if trial.is_ours())]


def delete_folders(doomed: Sequence[Run]) -> None:
    """Either all go, or none."""
    for run in doomed:
        if not run.is_ours():
            raise InputError(
                f"Nothing shows that Sketchray made {run.folder}, so it stays. If you don't need "
                "it, remove it yourself."
            )
        if (summary := run.summary()).is_live:
            raise InputError(
                f"{run.name!r} is {summary.status}. End it first with `sketchray stop {run.name}`."
            )
    for run in reversed(doomed):
        run.delete()
