"""What the loop trains: a classifier of strokes, or any model that was given to `fit`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from trainers.runs.records import Result
from trainers.training.feed import Slice
from trainers.training.step import Step


class Validated(NamedTuple):
    metrics: dict[str, Any]
    for_ranking: dict[str, Any]  # comparable over the whole run, and what callbacks see
    drawings: int


class Task(Protocol):
    step: Step
    steps_per_epoch: int
    validation_steps: float  # that take as long as a validation
    by_epoch: bool  # Each epoch ends with a validation, whatever the budget.
    first_epoch: int

    def slices(self, first: int, alone: bool = False) -> AbstractContextManager[Iterator[Slice]]:
        """This worker's, from a step on. `alone`, they are weighed as if it had no peers."""

    def sample(self) -> Slice:
        """Of the first step, to compile and to time."""

    def count(self, step: int) -> int:
        """The samples in a step, over all workers."""

    def callbacks(self) -> list[Any]: ...

    def start_afresh(self) -> None: ...

    def validate(self, step: int, progress: float, in_full: bool, callbacks: Any) -> Validated:
        """All ranks must meet here. `callbacks` is Keras's list of them."""

    def export(self, result: Result) -> None:
        """On rank 0, after a validation in full."""
