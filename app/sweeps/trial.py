"""One trial, as Tune runs it: an ordinary run with its own supervisor."""

import time
from dataclasses import dataclass
from typing import Any

from ray import tune

from trainers.config import Config
from trainers.errors import SketchrayError
from trainers.runs.records import Summary
from trainers.runs.run import Attempt, Run
from trainers.runs.sweep import Sweep, Trial
from trainers.storage import Location

from ..cluster.session import Cluster
from ..cluster.sizing import Node, size_workers
from ..config.build import build_config
from ..console.terminal import Terminal
from ..runs.launcher import RayLauncher
from ..runs.supervisor import Supervisor


@dataclass(frozen=True)
class Setting:
    attempt: Attempt  # the sweep's
    config: Config
    nodes: list[Node]


def run_trial(suggestion: dict[str, Any], setting: Setting) -> None:
    sweep, trial = Sweep(setting.attempt.run), Trial.model_validate_json(suggestion["trial"])
    run, terminal = sweep.trial_run(trial.index), Terminal()
    try:
        changes = [*trial.params.items(), ("max_cost", suggestion["max_cost"])]
        config = build_config(setting.config.model_dump(), changes)
        sizing = size_workers(config.resources, setting.nodes)
    except SketchrayError as error:  # Values that are each right may still be wrong together.
        sweep.save(trial.model_copy(update={"error": str(error)}))
        return
    attempt = _claim(run, sweep.run, sweep.code_of(trial), config)
    reported = max((stage for stage, _ in stage_scores(run)), default=0)
    metrics = None

    def report(summary: Summary) -> None:
        nonlocal reported, metrics
        if summary.is_live and setting.attempt.requested_ending():
            Attempt(run, summary.attempt).request_stop()
        if summary.metrics == metrics:  # Reading the history takes a listing.
            return
        for stage, score in stage_scores(run):
            if stage > reported:
                reported, metrics = stage, summary.metrics
                tune.report({"stage": stage, "map3": score})

    with Cluster.from_within(terminal) as cluster:
        cluster.capture.note(
            f"What the workers say is in the sweep's log: sketchray logs {sweep.run.name}"
        )
        launcher = RayLauncher(cluster, sizing.accelerator_type)
        Supervisor(attempt, config, cluster, sizing, launcher, terminal, report).supervise()


def stage_scores(run: Run) -> list[tuple[int, float]]:
    """MAP@3 at each scheduled validation. One made on stopping repeats the last stage's number."""
    firsts = {row["stage"]: row["map3"] for row in reversed(run.history("validations"))}
    return sorted((stage, score) for stage, score in firsts.items() if stage)


def _claim(run: Run, sweep: Run, code: Location, config: Config) -> Attempt:
    if run.is_created():
        while run.last_attempt().number and run.summary().is_live:  # Its driver is not yet missed.
            time.sleep(1)
    else:
        code.copy_to(run.code)
        sweep.parent_model.folder.copy_to(run.parent_model.folder)
        own = {"config": config, "created": time.time(), "sweep": sweep.name}
        run.create(sweep.record.model_copy(update=own))
    return run.claim_attempt(run.last_attempt().number, config, sweep.dataset)
