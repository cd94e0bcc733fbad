"""What a command hands back to be shown."""

from dataclasses import dataclass
from typing import Any

from rich.console import RenderableType


@dataclass
class Result:
    data: dict[str, Any]  # for --json
    view: RenderableType | None
    status: int = 0
