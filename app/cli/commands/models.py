"""Commands that use trained models."""

from dataclasses import dataclass
from typing import Annotated, Literal

import typer

from ..options import Assignments, Common, Hardware, Reading, Selecting
from .runs import RunName

RunNames = Annotated[
    list[str], typer.Argument(metavar="RUN", help="Several runs make an ensemble.")
]

Best = Annotated[
    bool, typer.Option("--best", help="Use the checkpoint with the best MAP@3, not the last.")
]

Flip = Annotated[bool, typer.Option("--flip", help="Average with each drawing's mirror image.")]


@dataclass(kw_only=True)
class Evaluate:
    """Score a model on labelled drawings."""

    names: RunNames
    data: Annotated[
        list[str], typer.Option("--data", metavar="DATA", help="Labelled files, or a dataset.")
    ]
    selecting: Selecting
    hardware: Hardware
    common: Common
    split: Annotated[
        Literal["train", "validation"] | None, typer.Option(help="By default, every drawing.")
    ] = None
    best: Best = False
    flip: Flip = False
    set: Assignments = None


@dataclass(kw_only=True)
class Predict:
    """Write three guesses for every row, as Kaggle takes them."""

    names: RunNames
    data: Annotated[list[str], typer.Option("--data", metavar="SOURCE", help="Stroke files.")]
    out: Annotated[str, typer.Option(metavar="FILE", help="The submission: key_id,word.")]
    reading: Reading
    hardware: Hardware
    common: Common
    best: Best = False
    flip: Flip = False
    probabilities: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write every class's probability.")
    ] = None
    balance: Annotated[
        bool, typer.Option("--balance", help="The classes are known to be equally common.")
    ] = False
    set: Assignments = None


@dataclass(kw_only=True)
class Export:
    """Write a model for use elsewhere, checked against the Keras model's outputs."""

    name: RunName
    format: Annotated[
        Literal["keras", "saved-model", "litert", "onnx", "web"], typer.Option(show_default=False)
    ]
    out: Annotated[str, typer.Option(metavar="PATH", help="PATH.json gets the classes.")]
    common: Common
    best: Best = False
