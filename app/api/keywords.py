"""The keywords that the API's functions share. Each means what the flag of that name does.

A function takes a group as `**options: Unpack[Group]`, which editors complete and type checkers
check. `@spelled_out` does the same for `help`, for notebooks and at run time.
"""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, ParamSpec, TypedDict, TypeVar, get_args, get_type_hints

from trainers.errors import did_you_mean
from trainers.storage import Location

P = ParamSpec("P")
T = TypeVar("T")
Path = str | os.PathLike[str] | Location
Paths = Path | Sequence[Path]


class Hardware(TypedDict, total=False):
    workers: int | str | Sequence[int] | None  # a number, or the fewest and the most
    cpus_per_worker: float | None
    gpus_per_worker: float | None
    gpus: int | str | Sequence[int] | None
    gpu_memory: float | str | None
    accelerator_type: str | None
    address: str | None
    storage: Path | None
    set: Mapping[str, Any] | Sequence[str] | None  # config keys


class Spending(TypedDict, total=False):
    checkpoint_every: int | str | None
    price: float | None
    max_cost: float | None


class Budget(TypedDict, total=False):
    epochs: float | None
    steps: int | None
    minutes: float | None


class Reading(TypedDict, total=False):
    column: Mapping[str, str] | Sequence[str] | None
    stroke_layout: Literal["axes", "points"] | None
    text_encoding: str | None
    max_bad_share: float | None


class Selecting(Reading, total=False):
    label_from: Literal["folder", "file", "column"] | None
    class_names: Path | None
    classes: str | Sequence[str] | None
    per_class: int | None
    recognized_only: bool


class Splitting(Selecting, total=False):
    validation: Paths | None
    validation_share: float | None
    validation_cap: int | None
    fold: str | None
    unrecognized_weight: float | None


class RunOptions(Hardware, Spending, total=False):
    """What any new run takes, also one of `fit`."""

    name: str | None
    seed: int | None
    track: Literal["mlflow"] | None


class TrainOptions(RunOptions, Budget, Splitting, total=False):
    recipe: Path | None
    batch_size: int | None
    model: Any  # a name, a file, a function that builds one, or a Keras model
    encoding: Any  # a name, a file, or a function that draws
    callbacks: Any  # a file, or a list of Keras's


class ProfileOptions(TrainOptions, total=False):
    """Those of `train`, and for a model those of Keras's `fit`."""

    x: Any
    y: Any
    validation_split: float
    validation_data: Any
    shuffle: bool
    class_weight: dict[int, float] | None
    sample_weight: Any
    initial_epoch: int
    steps_per_epoch: int | None
    validation_steps: int | None
    validation_batch_size: int | None
    validation_freq: int | list[int]


class ResumeOptions(Hardware, Spending, Budget, total=False):
    data: Paths | None


class Scoring(Hardware, total=False):
    best: bool
    flip: bool


class PredictOptions(Scoring, Reading, total=False):
    balance: bool


class EvaluateOptions(Scoring, Selecting, total=False):
    split: Literal["train", "validation"] | None


def spelled_out(function: Callable[P, T]) -> Callable[P, T]:
    """Put each key of the function's `**options` into its signature, and refuse other keywords."""
    signature = inspect.signature(function)
    *own, options = signature.parameters.values()
    (group,) = get_args(options.annotation)
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in get_type_hints(group).items()
    ]
    known = [each.name for each in (*own, *shared)]

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in kwargs.keys() - known:
            raise TypeError(f"{function.__name__}() takes no {name!r}. {did_you_mean(name, known)}")
        return function(*args, **kwargs)

    checked.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
    return checked
