"""One worker's part in an attempt."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from trainers.config import Config
from trainers.errors import RunFailed
from trainers.runs.records import Plan
from trainers.runs.run import Attempt
from trainers.training.callbacks import go_to
from trainers.training.devices import join_replicas
from trainers.training.faults import explained
from trainers.training.feed import parts_of_a_step
from trainers.training.loop import Loop
from trainers.training.replicas import Replicas
from trainers.training.reporter import Reporter


def work(attempt: Attempt, rank: int, node: str) -> None:
    with reporting(attempt, rank, node) as (reporter, config, plan):
        Loop(_meet(reporter, config, plan), reporter, config, plan).train()


def rehearse(trials: Sequence[Sequence[Attempt]], rank: int, node: str) -> None:
    """Time the steps of several runs, one after another, for the price of one start.

    A trial's second run is there to compare local steps with `sync=step`, if its first chose them.
    """
    replicas = None
    for attempts in trials:
        for attempt in attempts:
            with reporting(attempt, rank, node) as (reporter, config, plan):
                replicas = replicas or _meet(reporter, config, plan)
                loop = Loop(replicas, reporter, config, plan)
                loop.rehearse()
            if not loop.steps_alone:
                break


@contextmanager
def reporting(
    attempt: Attempt, rank: int, node: str = ""
) -> Iterator[tuple[Reporter, Config, Plan]]:
    claim, plan = attempt.claim(), attempt.plan()
    if not (claim and plan):
        raise RunFailed(f"A worker can't read {attempt.folder}. Check that all nodes share it.")
    if (claim.config.callbacks or attempt.run.record.is_fit) and claim.origin:
        go_to(claim.origin.folder)
    batch_size = claim.config.batch_size
    replicas = claim.config.resources.replicas(plan.workers, plan.gpus_per_worker)
    shares = replicas * parts_of_a_step(batch_size, replicas, plan.micro_batch_size)
    with (
        Reporter(attempt, rank, node) as reporter,
        explained(math.ceil(batch_size / shares), lambda: reporter.report.loss is not None),
    ):
        yield reporter, claim.config, plan


def _meet(reporter: Reporter, config: Config, plan: Plan) -> Replicas:
    with reporter.meeting():
        replicas = join_replicas(config.resources, plan.cpus_per_worker, plan.gpus_per_worker)
        replicas.table([0])
    return replicas
