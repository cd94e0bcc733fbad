"""Data among a job's lines of output, for the client or the dashboard that follows the job.

A job imports this before it has checked its libraries, so it uses the standard library alone.
"""

import json
from typing import Any, Literal, NamedTuple

PREFIX = "::sketchray "


class Stage(NamedTuple):
    """One part of a command's work, such as preparing or training, and how far it is."""

    title: str
    event: Literal["start", "update", "end"]
    text: str = ""
    share: float | None = None  # of the stage that is done, if that is known


def encode(kind: str, value: Any) -> str:
    return f"{PREFIX}{kind} {json.dumps(value)}"


def decode(line: str) -> tuple[str, Any] | None:
    """Return the kind and the value, or None for an ordinary line."""
    if not line.startswith(PREFIX):
        return None
    kind, _, value = line.removeprefix(PREFIX).partition(" ")
    try:
        return kind, json.loads(value)
    except ValueError:
        return None
