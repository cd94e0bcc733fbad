"""Requests about the runs in storage. None starts Ray."""

import sys
import time
from typing import get_args

from trainers.runs.pace import pace_of
from trainers.runs.profile import Profile, profile_file, unsaved_profiles
from trainers.runs.run import Run, Series
from trainers.runs.sweep import Sweep
from trainers.storage import Location

from ..jobs.connection import call_off
from ..requests.kinds import CleanRequest, DeleteRequest, LogsRequest, RunsRequest, StopRequest
from ..requests.results import (
    Cleaned,
    Deleted,
    Log,
    ProfileResult,
    RunList,
    RunResult,
    StoppedEarly,
    SweepResult,
)
from ..runs import manage
from .context import Context

Described = RunResult | SweepResult | ProfileResult


def runs(request: RunsRequest, context: Context) -> RunList | Described:
    storage = context.storage
    if request.name is not None:
        return _describe(storage, request.name, request.history)
    return RunList(
        storage=str(storage),
        runs=sorted((run.summary() for run in Run.all(storage)), key=lambda each: each.created),
        sweeps=[sweep.run.summary() for sweep in Sweep.all(storage)],
        profiles=[run.summary() for run in unsaved_profiles(storage)],
    )


def _describe(storage: Location, name: str, with_history: bool = False) -> Described:
    if sweep := Sweep.find(storage, name):
        return SweepResult.of(sweep)
    if manage.is_saved_profile(storage, name):
        return ProfileResult(profile=Profile.read(profile_file(storage, name)))
    run = manage.run_or_sweep(storage, name)
    result = RunResult.of(run)
    if with_history:
        result.history = {series: run.history(series) for series in get_args(Series)}
    return result


def logs(request: LogsRequest, context: Context) -> Log:
    run = manage.run_or_sweep(context.storage, request.name)
    shows_as_it_grows = request.follow and not context.terminal.prints_json
    shown = 0
    while True:
        more_to_come = request.follow and run.summary().is_live
        log = run.log.read()
        if shows_as_it_grows:
            sys.stdout.buffer.write(log[shown:])
            sys.stdout.flush()
            shown = len(log)
        if not more_to_come:
            text = log.decode(errors="replace")
            return Log(name=request.name, log=text, was_shown=shows_as_it_grows)
        time.sleep(max(1, pace_of(run.folder).look))


def stop(request: StopRequest, context: Context) -> StoppedEarly | Described:
    storage = context.storage
    name = request.name
    with context.terminal.progress("Stopping"):
        run = manage.find(storage, name)
        is_live = run and run.summary().is_live
        called_off = not is_live and call_off(name, storage, context.address)
        if called_off and not manage.find(storage, name):
            return StoppedEarly(name=name)
        if not manage.is_saved_profile(storage, name):
            manage.stop(manage.run_or_sweep(storage, name))
    if manage.find(storage, name) or manage.is_saved_profile(storage, name):
        return _describe(storage, name)
    return StoppedEarly(name=name)


def delete(request: DeleteRequest, context: Context) -> Deleted:
    kept = manage.delete(context.storage, request.names)
    return Deleted(deleted=request.names, kept=list(map(str, kept)))


def clean(request: CleanRequest, context: Context) -> Cleaned:
    from ..data import cache  # It loads the compiled kernels.

    sizes = cache.clean(context.storage, request.dry_run)
    return Cleaned(removed=list(sizes), bytes=sum(sizes.values()), dry_run=request.dry_run)
