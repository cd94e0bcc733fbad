"""What every command shares: option groups, `--json`, and errors as messages with exit statuses."""

import errno
import functools
import inspect
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from trainers import scratch
from trainers.errors import SketchrayError, one_line

from ..console.signals import handling_signals, interrupt, requests_to_end
from .argv import Invocation, flat_parameters, grouped
from .options import Common
from .result import Result

OWN_PROCESS = object()  # as the context's `obj`: the process is the program's, so it may fork
# Given a Jobs API, the first are sent there. So are the second, unless we know the storage.
ON_THE_CLUSTER = (
    *("demo", "train", "resume", "sweep", "profile"),
    *("prepare", "evaluate", "predict", "devices", "doctor"),
)
ON_STORAGE = ("runs", "logs", "stop", "delete", "clean", "export")


def as_command(function: Callable[..., Result]) -> Callable[..., None]:
    """Typer sees each parameter that is a dataclass as that class's fields."""

    def command(**given: Any) -> None:
        arguments = grouped(function, given)
        name, common, context = function.__name__, arguments["common"], given.pop("context")
        work = functools.partial(function, **arguments)
        if common.cluster_address.is_jobs_api and (
            name in ON_THE_CLUSTER or (name in ON_STORAGE and not common.chosen_storage)
        ):
            from .as_job import run_as_job

            work = functools.partial(run_as_job, Invocation(context.command, given), common)
        elif name in ON_THE_CLUSTER and context.obj is OWN_PROCESS:
            raise typer.Exit(_run_guarded(work, common))
        raise typer.Exit(_run(work, common))

    by_name = inspect.Parameter.KEYWORD_ONLY
    parameters = {"context": inspect.Parameter("context", by_name, annotation=typer.Context)}
    parameters |= {p.name: p.replace(kind=by_name) for p in flat_parameters(function)}
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    return command


def _run(command: Callable[[], Result], common: Common) -> int:
    """However the command ends, it gives one message, one JSON object if asked, and a status."""
    terminal = common.terminal
    try:
        with _interruptible():
            scratch.sweep()
            result = command()
        if result.view is not None and (not common.json or result.status):
            terminal.show(result.view)
    except KeyboardInterrupt:
        result = Result({"error": "Interrupted."}, None, 130)
        terminal.warn("Interrupted.")
    except BrokenPipeError:  # The reader has had enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        result = Result({}, None, 128 + signal.SIGPIPE)
    except Exception as error:
        message = str(error) if isinstance(error, SketchrayError | OSError) else _our_fault(error)
        result = Result({"error": message}, None, getattr(error, "exit_status", 1))
        terminal.note(f"Error: {message}", "red")
    if common.json:
        terminal.print_json(result.data)
    if (fault := terminal.flush()) and fault.errno not in (errno.EPIPE, errno.EIO):
        terminal.note(f"Error: Couldn't write the result: {fault.strerror}.", "red")
        terminal.flush()
        return result.status or 1
    return result.status


@contextmanager
def _interruptible() -> Iterator[None]:
    """The program blocks requests to end, so that they arrive only where they can be answered."""
    with handling_signals(interrupt):
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, requests_to_end())
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _run_guarded(command: Callable[[], Result], common: Common) -> int:
    from .guard import run_guarded

    ended = run_guarded(lambda: _run(command, common))
    if ended.has_reported:
        return ended.status
    return _run(lambda: _after_death(ended.pid, ended.status, common), common)


def _after_death(pid: int, status: int, common: Common) -> Result:
    from trainers.runs.profile import profile_run

    from ..runs.manage import driven_by
    from .commands.runs import runs

    run = driven_by(common.location, pid)
    if run and run.summary().status in ("finished", "stopped"):  # It died on its way out.
        return runs(common, run.name)
    cause = (
        f"The command was killed by {signal.Signals(-status).name}"
        if status < 0
        else "Ray's raylet or GCS died, and took the command with it"
    )
    can_resume = run and run != profile_run(common.location, run.name)
    remedy = (
        f"Continue with `sketchray resume {run.name}`."
        if run and can_resume
        else "Run the command again."
    )
    raise SketchrayError(f"{cause}. Check that the machine has memory and disk to spare. {remedy}")


def _our_fault(error: Exception) -> str:
    file, trace = scratch.cache_folder() / "last-error.txt", traceback.format_exc()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(trace, errors="replace")
    except OSError:
        return trace
    return (
        f"{type(error).__name__}: {one_line(error)} This is a fault in Sketchray. Please report "
        f"it, with the details in {file}."
    )
