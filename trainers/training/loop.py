"""One worker's training loop."""

import hashlib
import itertools
import math
import time
from contextlib import closing

import numpy as np

from trainers import scores
from trainers.config import Config
from trainers.data import Batches, Dataset
from trainers.errors import InputError, RunFailed
from trainers.models.factory import ModelFactory
from trainers.models.transfer import inherit
from trainers.runs.checkpoints import Position
from trainers.runs.model_card import ModelCard, weights_sha256
from trainers.runs.records import Ending, Plan, Result, ValidationReport
from trainers.runs.run import Run
from trainers.training.feed import Feed, prefetched
from trainers.training.replicas import Replicas
from trainers.training.reporter import Reporter
from trainers.training.schedule import Schedule
from trainers.training.step import Orders, Reduced, Step
from trainers.training.validation import validate

STEPS_BEFORE_DOUBLING_LOSS_SCALE = 2000


class Loop:
    def __init__(self, replicas: Replicas, reporter: Reporter, config: Config, plan: Plan) -> None:
        self.replicas, self.reporter, self.config, self.plan = replicas, reporter, config, plan
        self.run = reporter.attempt.run
        dataset = _open_dataset(self.run)
        self.batches = Batches(
            dataset, config.encoding, None, config.batch_size, config.seed,
            augment=config.augment, dtype=np.uint8,
        )  # fmt: skip
        self.held_out = Batches(
            dataset, config.encoding, None, plan.micro_batch_size * replicas.count,
            split="validation", dtype=np.uint8,
        )  # fmt: skip
        self.feed = Feed(replicas, self.batches, plan.micro_batch_size)
        spare_cpus = int(plan.cpus_per_worker) - 1 if plan.gpus_per_worker else 1
        self.threads = config.resources.input_threads or max(1, spare_cpus)

        self.factory = ModelFactory(config, len(dataset.classes), self.run.code)
        self.factory.try_out(Batches(dataset, config.encoding, batch_size=4)[0][0])
        self.step = Step(replicas, self.factory, config)
        self.position = Position()
        if plan.checkpoint:
            self.position, arrays = self.run.checkpoints.load(plan.checkpoint)
            self.step.restore(arrays)
        elif config.init_from:
            parent = self.factory.load(self.run.parent_model.file.read())
            known = ModelCard.read(self.run.parent_model.card_file).classes
            inherit(self.step.model, dataset.classes, parent, known)
        held_out_steps = self.held_out.drawings / config.batch_size / 2  # It has no backward pass.
        self.schedule = Schedule(config, len(self.batches), self.position, plan, held_out_steps)
        reporter.report.step = self.position.step
        reporter.report.progress = self.schedule.progress(self.position.step)
        self._report: ValidationReport | None = None  # of the present weights

    def train(self) -> Result:
        spent = self.schedule.progress(self.position.step) >= 1
        ending: Ending = "finished" if spent else self._take_steps()
        with self.reporter.phase("checkpoint"):
            self.reporter.wait_for_checkpoint()
        if ending != "paused" and self._report is None:
            self._validate()

        result = Result(
            ending=ending, step=self.position.step, weights_sha256=weights_sha256(self.step.model)
        )
        if self.replicas.is_chief:
            with self.reporter.phase("export"):
                if ending != "paused":
                    self._export(result)
                self.reporter.flush()
                self.reporter.attempt.save_result(result)
        return result

    def rehearse(self) -> None:
        """Only the steps, to be timed."""
        self._take_steps(keep=False)

    def _take_steps(self, keep: bool = True) -> Ending:
        step, reporter, position, chief = (
            self.step,
            self.reporter,
            self.position,
            self.replicas.is_chief,
        )
        slices = prefetched(self.feed.slice, itertools.count(position.step), self.threads)
        with closing(slices):
            while True:
                with reporter.phase("input"):
                    parts, drawings = next(slices)
                with reporter.phase("compute"):
                    requested = reporter.requested_ending
                    orders = self.schedule.orders(position.step, requested) if chief else Orders()
                    scale = position.loss_scale if step.precision == "float16" else 1.0
                    gradients = step.gradients(parts, scale, orders)
                with reporter.phase("sync"):
                    reduced = step.reduce(gradients)  # All ranks meet here, and hear the orders.
                orders = reduced.orders
                with reporter.phase("compute"):
                    rate = self.config.optimizer.rate_at(orders.progress)
                    if self._is_usable(reduced):
                        step.apply(reduced, rate)
                self._count_step(reduced, rate, drawings)

                if orders.validate and keep:
                    self._validate()
                if orders.save and keep:
                    self._save()
                if orders.finish or orders.stop or orders.pause:
                    return "finished" if orders.finish else "stopped" if orders.stop else "paused"

    def _is_usable(self, reduced: Reduced) -> bool:
        """Every rank sees the same sums, so one rank's overflow makes all of them skip the step."""
        position, finite = self.position, math.isfinite(reduced.norm)
        can_rescale = self.step.precision == "float16" and position.loss_scale > 1
        if not math.isfinite(reduced.loss) or not (finite or can_rescale):
            what = "gradient" if math.isfinite(reduced.loss) else "loss"
            raise self._not_finite(what, position.step + 1)
        if self.step.precision == "float16":
            position.steps_at_scale += 1
            if not finite or position.steps_at_scale >= STEPS_BEFORE_DOUBLING_LOSS_SCALE:
                position.loss_scale *= 2 if finite else 0.5
                position.steps_at_scale = 0
        return finite

    def _not_finite(self, what: str, step: int) -> RunFailed:
        return RunFailed(
            f"The {what} is not finite (NaN or infinite) at step {step}, so the run has stopped. "
            "Try a lower optimizer.learning_rate, or set optimizer.clip_norm."
        )

    def _count_step(self, reduced: Reduced, rate: float, drawings: int) -> None:
        self.schedule.start_clock()
        position, self._report = self.position, None
        position.step, position.seconds = position.step + 1, self.schedule.seconds
        position.metrics = None
        self.reporter.step_done(
            position.step, self.schedule.progress(position.step), reduced.loss, drawings
        )
        if self.replicas.is_chief:
            values = {
                "loss": round(reduced.loss, 5),
                "top1": round(reduced.top1, 4),
                "learning_rate": float(f"{rate:.5g}"),
            }
            drawings = self.batches.count(position.step - 1)
            self.reporter.steps.add(**self._clocks(), drawings=drawings, **values)
            self.reporter.events.add(position.step, "train", **values)

    def _clocks(self) -> dict[str, float]:
        held = self.plan.worker_seconds + self.plan.workers * (time.time() - self.plan.created)
        seconds = round(self.position.seconds, 3)
        return {"step": self.position.step, "seconds": seconds, "worker_seconds": round(held, 3)}

    def _validate(self) -> None:
        """All ranks must meet here."""
        with self.reporter.phase("validation"):
            self.step.prepare_to_validate()
            judged = validate(
                self.replicas, self.step, self.held_out, self.threads, self.reporter.beat
            )
            if not np.isfinite(judged).all():
                raise self._not_finite("validation loss", self.position.step)
            self._report = ValidationReport(
                step=self.position.step,
                mistakes=scores.mistakes(judged),
                **scores.report(judged, self.batches.classes),
            )
        position, metrics = self.position, self._report.metrics
        if self.replicas.is_chief and position.metrics is None:
            self.reporter.validations.add(
                **self._clocks(), stage=self.schedule.validations, **metrics
            )
            self.reporter.events.add(position.step, "validation", **metrics)
        position.metrics = self.reporter.report.metrics = metrics

    def _save(self) -> None:
        """All ranks must meet here."""
        with self.reporter.phase("checkpoint"):
            self.step.equalize()
            if self.replicas.is_chief:
                arrays = self.step.snapshot()
                if not all(np.isfinite(array).all() for array in arrays.model):
                    raise self._not_finite("model", self.position.step)
                self.reporter.save(self.position.model_copy(), arrays)

    def _export(self, result: Result) -> None:
        data = self.factory.serialize(self.step.plain_model())
        card = ModelCard(
            classes=self.batches.classes,
            encoding=self.config.encoding,
            step=result.step,
            weights_sha256=result.weights_sha256,
            file_sha256=hashlib.sha256(data).hexdigest(),
        )
        assert self._report
        self.run.save_validation_report(self._report)
        self.run.model.save(data, card)


def _open_dataset(run: Run) -> Dataset:
    try:
        return Dataset.with_id(run.dataset, run.record.dataset_id)
    except InputError as error:
        raise RunFailed(f"{error} {run.how_to_restore_the_dataset}") from error
