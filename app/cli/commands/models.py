"""Commands that use trained models."""

import os
from typing import Annotated, Literal

import typer

from ..options import Assignments, Common, Hardware, Reading, Selecting
from ..result import Result
from .runs import RunName

RunNames = Annotated[
    list[str], typer.Argument(metavar="RUN", help="Several runs make an ensemble.")
]
Best = Annotated[
    bool, typer.Option("--best", help="Use the checkpoint with the best MAP@3, not the last.")
]
Flip = Annotated[bool, typer.Option("--flip", help="Average with each drawing's mirror image.")]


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
    flip: Flip = False,
    assignments: Assignments = None,
) -> Result:
    """Score a model on labelled drawings."""
    from trainers.runs.run import Run

    from ...predict.scorer import Scorer
    from .. import reports

    runs = [Run.open(common.location, name) for name in names]
    with common.cluster() as cluster:
        scorer = Scorer(runs, best, flip, hardware.resources(assignments), cluster, common.terminal)
        report = scorer.evaluate(data, selecting.options(), split, common.location)
    rows = {
        "Drawings": f"{report['drawings']:,}",
        "Scores": reports.metrics_line(report["metrics"]),
    }
    return Result(report, reports.facts({**rows, **reports.weak_spots(report)}))


def predict(
    names: RunNames,
    data: Annotated[list[str], typer.Option("--data", metavar="SOURCE", help="Stroke files.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="The submission: key_id,word.")],
    reading: Reading,
    hardware: Hardware,
    common: Common,
    best: Best = False,
    flip: Flip = False,
    probabilities: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write every class's probability.")
    ] = None,
    balance: Annotated[
        bool, typer.Option("--balance", help="The classes are known to be equally common.")
    ] = False,
    assignments: Assignments = None,
) -> Result:
    """Write three guesses for every row, as Kaggle takes them."""
    from trainers.runs.run import Run

    from ...predict.kaggle_csv import Submission
    from ...predict.scorer import Scorer

    table = common.output(probabilities) if probabilities else None
    submission = Submission(common.output(out), table, balance)
    runs = [Run.open(common.location, name) for name in names]
    with common.cluster() as cluster:
        scorer = Scorer(runs, best, flip, hardware.resources(assignments), cluster, common.terminal)
        report = scorer.predict(data, reading.options(), submission)
    return Result(report, f"Wrote guesses for {report['drawings']:,} drawings to {report['out']}.")


def export(
    name: RunName,
    format: Annotated[
        Literal["keras", "saved-model", "litert", "onnx", "web"], typer.Option(show_default=False)
    ],
    out: Annotated[str, typer.Option(metavar="PATH", help="PATH.json gets the classes.")],
    common: Common,
    best: Best = False,
) -> Result:
    """Write a model for use elsewhere, checked against the Keras model's outputs."""
    from trainers.inference.export import export
    from trainers.runs.run import Run

    from ...cluster.shared_paths import lasting
    from ...console.capture import Capture

    run, location = Run.open(common.location, name), lasting(out)
    os.environ.update(CUDA_VISIBLE_DEVICES="", KERAS_BACKEND="tensorflow")
    with common.terminal.progress("Exporting"), Capture():
        difference = export(run, format, location, best)
    said = (
        f"Wrote {location}, with its classes, encoding and test vectors in {location.name}.json. "
        f"Its logits are within {difference:.1e} of the Keras model's."
    )
    if format == "web":
        said += "\nTo draw on it, run this in that folder:\n"
        said += "npm install --prefix . onnxruntime-web && npx http-server"
    return Result({"out": str(location), "format": format, "max_difference": difference}, said)
