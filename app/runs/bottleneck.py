"""What limits a run's speed, in one sentence."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from trainers.runs.records import STEP_PHASES, WorkerSpeed

MOST_INPUT = 0.1
MOST_SYNC = 0.25
LEAST_EFFICIENCY = 0.7


class Bottleneck(NamedTuple):
    cause: Literal["input", "synchronisation", "compute"]
    finding: str
    remedy: str  # the usual one; `profile` gives one that it has measured

    @property
    def sentence(self) -> str:
        return f"{self.finding}, so {self.remedy}."


def step_shares(per_worker: Sequence[WorkerSpeed]) -> dict[str, float]:
    """Return the shares of a step's time, for the worker that waits most for input.

    The others spend that wait in the all-reduce, which would hide its cause.
    """
    seconds = max(per_worker, key=lambda worker: worker.input_wait).seconds
    total = sum(seconds[phase] for phase in STEP_PHASES)
    return {phase: seconds[phase] / total for phase in STEP_PHASES}


def bottleneck_of(per_worker: Sequence[WorkerSpeed], efficiency: float | None = None) -> Bottleneck:
    """Return whether input, synchronisation or compute limits the run.

    `efficiency` is the speed for each worker, as a share of a lone worker's.
    """
    shares = step_shares(per_worker)
    workers = len(per_worker)
    if shares["input"] > MOST_INPUT and (workers == 1 or shares["input"] > shares["sync"] / 2):
        return Bottleneck(
            "input",
            f"Input limits this run: a worker waits {shares['input']:.0%} of the time for batches",
            "raise --cpus-per-worker, or make each batch with less work",
        )
    less_often = "use a larger batch, or set sync=16 so that the workers meet only every 16 steps"
    if workers > 1 and shares["sync"] > MOST_SYNC:
        finding = f"Synchronisation limits this run: it takes {shares['sync']:.0%} of the time"
        return Bottleneck("synchronisation", finding, less_often)
    if workers > 1 and efficiency is not None and efficiency < LEAST_EFFICIENCY:
        finding = (
            f"Synchronisation limits this run: a worker has {efficiency:.0%} of its speed alone"
        )
        return Bottleneck("synchronisation", finding, less_often)
    return Bottleneck(
        "compute",
        f"Compute limits this run: it takes {shares['compute']:.0%} of each step",
        "more or faster workers, or a smaller model, would speed it up",
    )
