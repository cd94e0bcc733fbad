"""Stop and delete runs, and remove cached datasets."""

import shutil
import time
from collections.abc import Sequence

from filelock import FileLock, Timeout

from trainers.data.prepare import lock_file
from trainers.errors import InputError
from trainers.runs.records import Damaged, Summary
from trainers.runs.run import Run
from trainers.runs.sweep import Sweep
from trainers.storage import Location, cache_folder


def find(storage: Location, name: str) -> Run | None:
    either = (Sweep.named(storage, name).run, Run.named(storage, name))
    return next((run for run in either if run.folder.exists()), None)


def run_or_sweep(storage: Location, name: str) -> Run:
    return find(storage, name) or Run.open(storage, name)  # The second raises, with a suggestion.


def stop(run: Run) -> Summary:
    """Ask the run to save and end, and wait until it has."""
    while (summary := run.summary()).is_live:
        run.last_attempt().request_stop()  # again each time, in case it has restarted meanwhile
        time.sleep(0.5)
    return summary


def delete(storage: Location, names: Sequence[str]) -> None:
    delete_folders([run for name in names for run in with_trials(run_or_sweep(storage, name))])


def with_trials(run: Run) -> list[Run]:
    trials = (standing.run for standing in Sweep(run).standings())
    return [run, *(trial for trial in trials if trial.folder.exists())]


def delete_folders(doomed: Sequence[Run]) -> None:
    """Either all go, or none."""
    for run in doomed:
        if (summary := run.summary()).is_live:
            raise InputError(
                f"{run.name!r} is {summary.status}. End it first with `sketchray stop {run.name}`."
            )
    for run in reversed(doomed):
        run.folder.delete()


def clean(storage: Location) -> dict[str, int]:
    """Remove the cached datasets that no run pins. Returns the bytes that each took."""
    try:
        records = [run.record for run in Run.all(storage)]
        records += [sweep.run.record for sweep in Sweep.all(storage)]
    except Damaged as error:
        raise InputError(
            f"{error} Delete that run first: it may need one of the datasets."
        ) from None
    pinned = {record.dataset for record in records} | {record.dataset_id for record in records}

    cached = (storage / "datasets").children()
    unused = [dataset for dataset in cached if dataset.uri not in pinned]
    if not storage.is_local:  # This machine's copies are named by id.
        copies = Location.of(cache_folder() / "datasets").children()
        unused += [copy for copy in copies if "." not in copy.name and copy.name not in pinned]
    removed = {dataset.uri: _size(dataset) for dataset in unused}
    for dataset in unused:
        dataset.delete()
    return removed | (_remove_leftovers(storage) if storage.is_local else {})


def _remove_leftovers(storage: Location) -> dict[str, int]:
    """What killed commands had half prepared."""
    removed = {}
    for folder in (storage / "datasets").path.glob(".*.partial"):
        try:
            with FileLock(lock_file(folder), timeout=0):
                removed[str(folder)] = _size(Location.of(folder))
                shutil.rmtree(folder, ignore_errors=True)
        except Timeout:
            continue
    return removed


def _size(folder: Location) -> int:
    return sum(file.size for file in folder.files())
