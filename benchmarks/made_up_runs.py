"""Run folders with made-up histories, for timing and testing the dashboard."""

import math
import time

from trainers.config import Config
from trainers.runs.records import PHASES, Plan, RunRecord, Summary, WorkerSpeed
from trainers.runs.run import Run
from trainers.runs.series import SeriesWriter
from trainers.storage import Location


def make_up(storage: Location, name: str, steps: int, config: Config | None = None) -> Run:
    run, config = Run.named(storage, name), config or Config(price=1)
    run.create(
        RunRecord(config=config, dataset=f"{storage}/none", dataset_id="", classes=["a", "b"])
    )
    attempt = run.claim_attempt(0, config)
    plan = Plan(
        workers=1, cpus_per_worker=1, gpus_per_worker=0, micro_batch_size=1, checkpoint=None
    )
    attempt.save_plan(plan)
    history, checks = SeriesWriter(attempt.steps), SeriesWriter(attempt.validations)
    for step in range(1, steps + 1):
        clocks = {"step": step, "seconds": step / 10, "worker_seconds": step / 10}
        loss = 1 + 4 / math.sqrt(step)
        metrics = {"loss": loss, "top1": 1 / loss, "top3": 1 / loss, "map3": 1 / loss}
        history.add(**clocks, drawings=256, loss=loss, top1=1 / loss, learning_rate=0.001)
        if step % (steps // 5) == 0:
            checks.add(**clocks, stage=5 * step // steps, **metrics)
        if step % 150 == 0 or step == steps:  # every 15 s, as a run does
            history.flush()
    checks.flush()
    worker = WorkerSpeed(
        rank=0, samples_per_s=2560, input_wait=0.01, seconds=dict.fromkeys(PHASES, 1)
    )
    summary = Summary(
        name=name, status="finished", created=time.time(), attempt=1, step=steps, progress=1,
        loss=loss, metrics=metrics, workers=1, samples_per_s=2560, per_worker=[worker],
    )  # fmt: skip
    run.save_summary(summary)
    return run
