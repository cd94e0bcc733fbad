"""What the user sees: results on standard output, progress and notes on standard error."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn
from rich.table import Column
from rich.text import Text

PLAIN_LINE_SECONDS = 10

Update = Callable[[str, float | None], None]  # some text, and the share done if that is known


class Terminal:
    """Holds its own copies of the streams, so it keeps working while `Chatter` diverts them.

    Nothing is read as markup: class names and paths are shown as they are.
    """

    def __init__(self, results_to_stderr: bool = False) -> None:
        self._errors = _console(sys.stderr)
        self._results = self._errors if results_to_stderr else _console(sys.stdout)

    def show(self, result: RenderableType) -> None:
        self._results.print(result, soft_wrap=isinstance(result, str | Text), crop=False)

    def note(self, text: str, style: str = "dim") -> None:
        self._errors.print(text, style=style, soft_wrap=True)

    def warn(self, text: str) -> None:
        self.note(text, "yellow")

    @contextmanager
    def progress(self, title: str) -> Iterator[Update]:
        """One bar that leaves no trace. In a log file it is a plain line now and then."""
        if not self._errors.is_terminal:
            yield self._plain_lines(title)
            return
        text = TextColumn("{task.fields[text]}", markup=False, table_column=Column(no_wrap=True))
        with Progress(
            *(SpinnerColumn(), TextColumn(title, markup=False), BarColumn(16), text),
            console=self._errors,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bar:
            task = bar.add_task(title, total=None, text="")
            yield lambda text, done: bar.update(
                task, text=text, total=None if done is None else 1.0001, completed=done
            )

    def _plain_lines(self, title: str) -> Update:
        began = last = time.monotonic()
        said = None

        def update(text: str, done: float | None) -> None:
            nonlocal last, said
            now = time.monotonic()
            sooner = 1 + (now - began) / 4 if text != said else PLAIN_LINE_SECONDS
            if now - last >= min(PLAIN_LINE_SECONDS, sooner):
                last, said = now, text
                share = "" if not done or "%" in text else f"{done:.0%}  "
                self.note(f"{title}: {share}{text.strip()}")

        return update


def _console(stream: IO[str]) -> Console:
    with suppress(OSError):  # It may not be a real file, as in a notebook.
        stream = os.fdopen(os.dup(stream.fileno()), "w", errors="replace")
    width = None if stream.isatty() else 120
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)
