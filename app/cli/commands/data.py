"""Commands for stroke files."""

from dataclasses import dataclass
from typing import Annotated

import typer

from ..options import Assignments, Common, Selecting, Splitting

Sources = Annotated[
    list[str], typer.Argument(metavar="SOURCE", help="Files, folders, globs or URIs.")
]


@dataclass(kw_only=True)
class Download:
    """Fetch real drawings from Google's public bucket."""

    folder: Annotated[str, typer.Argument(metavar="DIR", help="A local folder.")]
    common: Common
    classes: Annotated[
        str, typer.Option(metavar="A,B", help="By default all 345. `kaggle` means Kaggle's 340.")
    ] = ""
    per_class: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the first N of each class.")
    ] = None
    raw: Annotated[bool, typer.Option("--raw", help="Strokes as drawn, with times.")] = False


@dataclass(kw_only=True)
class Inspect:
    """Say what is in stroke files or a prepared dataset. Starts no Ray."""

    sources: Sources
    selecting: Selecting
    common: Common
    set: Assignments = None


@dataclass(kw_only=True)
class Convert:
    """Write simplified drawings as CSV or ndjson, in input order."""

    sources: Sources
    out: Annotated[
        str,
        typer.Option(metavar="FILE", help="A .csv or .ndjson file, .gz of one, or - for stdout."),
    ]
    selecting: Selecting
    common: Common
    set: Assignments = None


@dataclass(kw_only=True)
class Prepare:
    """Pack stroke files into a dataset. `train` does this by itself, in storage."""

    sources: Sources
    out: Annotated[str, typer.Option(metavar="DATASET", help="A new folder or URI.")]
    splitting: Splitting
    common: Common
    set: Assignments = None
