"""Commands that use trained models."""

from typing import Annotated, Literal

import typer

from app.commands.frame import Common, Result
from app.commands.options import Assignments, Hardware, Reading, Selecting

RunNames = Annotated[
    list[str], typer.Argument(metavar="RUN", help="Several runs make an ensemble.")
]
Best = Annotated[
    bool, typer.Option("--best", help="Use the checkpoint with the best MAP@3, not the last.")
]


def evaluate(
    names: RunNames,
    data: Annotated[
        list[str], typer.Option("--data", metavar="DATA", help="Labelled files, or a dataset.")
    ],
    selecting: Selecting,
    hardware: Hardware,
    common: Common,
    split: Annotated[
        Literal["train", "validation"] | None, typer.Option(help="By default, every drawing.")
    ] = None,
    best: Best = False,
    assignments: Assignments = None,
) -> Result:
    """Score a model on labelled drawings."""
    from app import views
    from app.scoring import Scorer
    from trainers.runs.run import Run

    runs = [Run.open(common.location, name) for name in names]
    with common.cluster() as cluster:
        scorer = Scorer(runs, best, hardware.resources(assignments), cluster, common.terminal)
        report = scorer.evaluate(data, selecting.options(), split, common.location)
    rows = {"Drawings": f"{report['drawings']:,}", "Scores": views.metrics_line(report["metrics"])}
    return Result(report, views.facts({**rows, **views.weak_spots(report)}))


def predict(
    names: RunNames,
    data: Annotated[list[str], typer.Option("--data", metavar="SOURCE", help="Stroke files.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="The submission: key_id,word.")],
    reading: Reading,
    hardware: Hardware,
    common: Common,
    best: Best = False,
    assignments: Assignments = None,
) -> Result:
    """Write three guesses for every row, as Kaggle takes them."""
    from app.scoring import Scorer
    from trainers.runs.run import Run
    from trainers.storage import Location

    runs = [Run.open(common.location, name) for name in names]
    with common.cluster() as cluster:
        scorer = Scorer(runs, best, hardware.resources(assignments), cluster, common.terminal)
        report = scorer.predict(data, reading.options(), Location.of(out))
    return Result(report, f"Wrote guesses for {report['drawings']:,} drawings to {report['out']}.")
