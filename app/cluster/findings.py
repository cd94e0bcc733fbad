"""What the checks of a cluster file report."""

from collections.abc import Iterator
from typing import NamedTuple


class Finding(NamedTuple):
    code: str
    text: str
    is_problem: bool  # Otherwise it is a warning, about something that may be right elsewhere.


Findings = Iterator[Finding]


def problem(code: str, text: str) -> Finding:
    return Finding(code, text, is_problem=True)


def warning(code: str, text: str) -> Finding:
    return Finding(code, text, is_problem=False)
