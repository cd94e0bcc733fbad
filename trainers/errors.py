"""The errors that reach users as one message, without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class SketchrayError(Exception):
    """Something failed for a reason that the message explains."""

    exit_status = 1


class InputError(SketchrayError):
    """Bad input or usage. The message names the cause and the remedy."""

    exit_status = 2


class StorageError(SketchrayError):
    """Storage kept refusing, even after retries."""


class RunFailed(SketchrayError):
    """Training can't go on, and starting it again wouldn't help."""


class OutOfMemory(RunFailed):
    """A step didn't fit its device. It may in smaller parts."""

    def __init__(self, drawings: int) -> None:
        super().__init__(drawings)
        self.drawings = drawings  # on one device at once

    def __str__(self) -> str:
        return f"A worker ran out of memory with {self.drawings:,} drawing(s) at a time."


class WorkerLost(Exception):
    """TensorFlow has lost another worker or a device. A restart may help."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or else lists them."""
    choices = sorted(choices)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from {listed(choices, most=12)}." if choices else ""


def listed(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def one_line(error: object, most: int = 400) -> str:
    """A library's message as one sentence."""
    return " ".join(str(error).split())[:most].rstrip(".") + "."
