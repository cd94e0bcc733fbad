"""What a command prints, and its exit status."""

from dataclasses import dataclass
from typing import Any

from rich.console import RenderableType

from trainers.errors import Failure


@dataclass
class Printout:
    data: dict[str, Any]  # for --json
    view: RenderableType | None
    status: int = 0
    error: str | None = None  # for standard error


def failure_printout(failure: Failure) -> Printout:
    message = failure.message
    error = message if failure.code == "interrupted" else f"Error: {message}"
    data = {"error": message, "code": failure.code}
    if failure.setting:
        data["setting"] = failure.setting
    return Printout(data, None, failure.exit_status, error)
