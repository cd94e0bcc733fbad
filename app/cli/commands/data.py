"""Commands for stroke files."""

from typing import TYPE_CHECKING, Annotated

import typer

from ..options import Common, Selecting, Splitting
from ..result import Result

if TYPE_CHECKING:
    from trainers.data.selection import Selection

Sources = Annotated[
    list[str], typer.Argument(metavar="SOURCE", help="Files, folders, globs or URIs.")
]


def download(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A local folder.")],
    common: Common,
    classes: Annotated[
        str, typer.Option(metavar="A,B", help="By default all 345. `kaggle` means Kaggle's 340.")
    ] = "",
    per_class: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the first N of each class.")
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Strokes as drawn, with times.")] = False,
) -> Result:
    """Fetch real drawings from Google's public bucket."""
    from trainers.errors import InputError

    from ...cluster.shared_paths import lasting
    from ...data import builtin
    from ...data.download import CREDIT, Download, resolve_classes

    names = resolve_classes([name.strip() for name in classes.split(",") if name.strip()])
    location = lasting(folder)
    if not location.is_local or location.is_file():
        raise InputError(f"{folder} isn't a local folder. Choose one.")
    job = Download(location.path, "raw" if raw else "simplified", per_class)
    counts = builtin.download(job, names, common.terminal)
    drawings = sum(counts.values())
    return Result(
        {"out": str(location), "drawings": drawings, "classes": len(counts), "credit": CREDIT},
        f"{drawings:,} drawings of {len(counts)} classes are in {location}.\n"
        f"Next: sketchray train {folder}",
    )


def inspect(sources: Sources, selecting: Selecting, common: Common) -> Result:
    """Say what is in stroke files or a prepared dataset. Starts no Ray."""
    from trainers.data import Dataset
    from trainers.data.chunks import read_in_order
    from trainers.data.manifest import is_dataset
    from trainers.data.selection import Selection
    from trainers.data.survey import survey
    from trainers.storage import Location

    from ...data.prepare import with_progress
    from ..reports import data_facts

    if len(sources) == 1 and is_dataset(Location.of(sources[0])):
        manifest = Dataset(sources[0], verify=True).manifest
        return Result({**manifest}, data_facts(manifest, Checksums="all correct"))
    found = survey(sources, selecting.options(), "look")
    selection = Selection(found)
    for _ in selection.select(
        with_progress(read_in_order(found), found, "Reading", common.terminal)
    ):
        pass
    return _describe(selection, common)


def convert(
    sources: Sources,
    out: Annotated[
        str,
        typer.Option(metavar="FILE", help="A .csv or .ndjson file, .gz of one, or - for stdout."),
    ],
    selecting: Selecting,
    common: Common,
) -> Result:
    """Write simplified drawings as CSV or ndjson, in input order."""
    from trainers.data.chunks import read_in_order
    from trainers.data.survey import survey

    from ...data.convert import convert
    from ...data.prepare import with_progress

    output, found = common.output(out), survey(sources, selecting.options(), "look")
    chunks = with_progress(read_in_order(found, details=True), found, "Converting", common.terminal)
    return _describe(convert(found, chunks, output), common, Written=str(output))


def prepare(
    sources: Sources,
    out: Annotated[str, typer.Option(metavar="DATASET", help="A new folder or URI.")],
    splitting: Splitting,
    common: Common,
) -> Result:
    """Pack stroke files into a dataset. `train` does this by itself, in storage."""
    from trainers.data.prepare import fingerprint

    from ...cluster.shared_paths import lasting
    from ...data.prepare import prepare_at
    from ..reports import data_facts

    location, options = lasting(out), splitting.options()
    with common.cluster() as cluster:
        found = fingerprint(sources, options)
        manifest = prepare_at(sources, options, found, location, cluster, common.terminal)
    sizes = manifest["splits"]
    split = f"{sizes['train']:,} for training, {sizes['validation']:,} for validation"
    return Result(
        {**manifest, "out": str(location)}, data_facts(manifest, Split=split, Dataset=str(location))
    )


def _describe(selection: "Selection", common: Common, **more: str) -> Result:
    from ...data.prepare import warn_about
    from ..reports import data_facts

    report, bad_rows = selection.report(), selection.audit.bad_rows
    warn_about(report, bad_rows, common.terminal)
    if len(bad_rows) > 5:
        common.terminal.note("--json lists the rest.")
    listed = {"bad_rows": [row._asdict() for row in bad_rows]}
    return Result({**report, **listed}, data_facts(report, **more))
