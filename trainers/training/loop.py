"""One worker's training loop."""

import hashlib
import itertools
import math
import time
from contextlib import closing
from functools import partial

import numpy as np
import tensorflow as tf

from trainers import scores
from trainers.config import Config
from trainers.data import Batches, Dataset
from trainers.errors import InputError, RunFailed
from trainers.models.factory import ModelFactory
from trainers.models.transfer import inherit
from trainers.prefetch import prefetched
from trainers.runs.checkpoints import Arrays, Position
from trainers.runs.model_card import ModelCard, weights_sha256
from trainers.runs.records import Ending, Plan, Result, ValidationReport
from trainers.runs.run import Run
from trainers.training.devices import newer_than_the_build
from trainers.training.feed import Feed
from trainers.training.loss_scale import not_finite
from trainers.training.replicas import Replicas
from trainers.training.reporter import Reporter
from trainers.training.schedule import Schedule
from trainers.training.step import Step
from trainers.training.sync import EveryStep, LocalSteps, Taken
from trainers.training.sync_choice import choose_sync
from trainers.training.validation import Validation
from trainers.training.xla import compile_step


class Loop:
    def __init__(self, replicas: Replicas, reporter: Reporter, config: Config, plan: Plan) -> None:
        """All ranks must meet here."""
        self.replicas, self.reporter, self.config, self.plan = replicas, reporter, config, plan
        self.run = reporter.attempt.run
        dataset = _open_dataset(self.run)
        self.batches = Batches(
            dataset, config.encoding, None, config.batch_size, config.seed,
            augment=config.augment, dtype=np.uint8,
        )  # fmt: skip
        self.feed = Feed(replicas, self.batches, plan.micro_batch_size)
        spare_cpus = int(plan.cpus_per_worker) - 1 if plan.gpus_per_worker else 1
        self.threads = config.resources.input_threads or max(1, spare_cpus)

        self.factory = ModelFactory(config, len(dataset.classes), self.run.code)
        self.step = self._build_step()
        self.validation = Validation(
            replicas, self.step, dataset, config.encoding, plan.micro_batch_size, self.threads
        )
        parts, _ = self.feed.slice(0)
        reporter.note(newer_than_the_build())
        reporter.note(compile_step(self.step, replicas, config, parts[0]))
        self.choice = choose_sync(replicas, self.step, config, reporter, parts)
        self.steps_alone = self.choice.sync != "step"
        reporter.note(self.choice.reason)

        self.position = self._restore()
        held_out_steps = (
            dataset.size("validation") / config.batch_size / 2
        )  # It has no backward pass.
        self.schedule = Schedule(config, len(self.batches), self.position, plan, held_out_steps)
        reporter.report.step, reporter.report.sync = self.position.step, self.choice.sync
        reporter.report.progress = self.schedule.progress(self.position.step)
        reporter.gradients_ready_at = self.step.ready_at
        self._report: ValidationReport | None = None  # of the present weights, on all drawings

    def train(self) -> Result:
        spent = self.schedule.progress(self.position.step) >= 1
        ending: Ending = "finished" if spent else self._take_steps()
        with self.reporter.phase("checkpoint"):
            self.reporter.wait_for_checkpoint()
        if ending != "paused" and self._report is None:
            self._validate(in_full=True)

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
        sync, draw = self._sync(keep), partial(self.feed.slice, alone=self.steps_alone)
        slices = prefetched(draw, itertools.count(self.position.step), self.threads)
        with closing(slices):
            while True:
                with self.reporter.phase("input"):
                    parts, drawings = next(slices)
                taken = sync.take_step(parts)  # Where the ranks meet, they hear the orders.
                self._count_step(taken, drawings)

                orders = taken.orders
                if orders.validate and keep:
                    self._validate(in_full=bool(orders.finish or orders.stop))
                if orders.save and keep:
                    self._save()
                if orders.ending:
                    return orders.ending

    def _build_step(self) -> Step:
        try:
            self.factory.try_out(
                Batches(self.batches.dataset, self.config.encoding, batch_size=4)[0][0]
            )
            return Step(self.replicas, self.factory, self.config)
        except (tf.errors.ResourceExhaustedError, MemoryError) as error:
            raise RunFailed(
                "The model's weights don't fit a worker's memory, whatever the batch. "
                "Choose a smaller model, or give each worker more with --gpu-memory."
            ) from error

    def _restore(self) -> Position:
        if checkpoint := self.plan.checkpoint:
            rank = self.replicas.rank if self.steps_alone else 0
            position, arrays = self.run.checkpoints.load(checkpoint, rank)
            self.step.restore(arrays)
            return position
        if self.config.init_from:
            parent = self.factory.load(self.run.parent_model.file.read())
            known = ModelCard.read(self.run.parent_model.card_file).classes
            inherit(self.step.model, self.batches.classes, parent, known)
        return Position()

    def _sync(self, keep: bool) -> EveryStep:
        shared = self.replicas, self.step, self.schedule, self.position, self.reporter, self.config
        if self.choice.sync == "step":
            return EveryStep(*shared, self.choice.bits)
        return LocalSteps(*shared, self.choice.bits, self.choice.sync, whole_rounds=not keep)

    def _count_step(self, taken: Taken, drawings: int) -> None:
        self.schedule.start_clock()
        position, loss, self._report = self.position, taken.gradients.loss, None
        position.step, position.seconds = position.step + 1, self.schedule.seconds
        position.metrics = None
        if not math.isfinite(loss):  # All ranks will fail when they next meet.
            return
        self.reporter.step_done(
            position.step, self.schedule.progress(position.step), loss, drawings
        )
        if self.replicas.is_chief:
            values = {
                "loss": round(loss, 5),
                "top1": round(taken.gradients.top1, 4),
                "learning_rate": float(f"{taken.rate:.5g}"),
            }
            drawings = self.batches.count(position.step - 1)
            self.reporter.steps.add(**self._clocks(), drawings=drawings, **values)
            self.reporter.events.add(position.step, "train", **values)

    def _clocks(self) -> dict[str, float]:
        held = self.plan.worker_seconds + self.plan.workers * (time.time() - self.plan.created)
        seconds = round(self.position.seconds, 3)
        return {"step": self.position.step, "seconds": seconds, "worker_seconds": round(held, 3)}

    def _validate(self, in_full: bool) -> None:
        """Checkpoints are all ranked by the subset, so that they compare. All ranks meet here."""
        position, reporter = self.position, self.reporter
        with reporter.phase("validation"):
            spent = max(self.schedule.progress(position.step), 0.01)
            between = position.step * self.config.batch_size / (spent * self.config.validations)
            subset = self.validation.subset(self.run, between)
            judged = self.validation.judge(
                self.validation.all_rows if in_full else subset, reporter.beat
            )
            if not np.isfinite(judged).all():
                raise not_finite("validation loss", position.step)
            if in_full:
                report = scores.report(judged, self.batches.classes)
                self._report = ValidationReport(
                    step=position.step, mistakes=scores.mistakes(judged), **report
                )
        reporter.report.metrics = metrics = (
            scores.metrics(judged) if self._report is None else self._report.metrics
        )
        if self.replicas.is_chief and position.metrics is None:
            stage = self.schedule.validations
            reporter.validations.add(**self._clocks(), stage=stage, drawings=len(judged), **metrics)
            reporter.events.add(position.step, "validation", **metrics)
        position.metrics = scores.metrics(judged[subset]) if in_full else metrics

    def _save(self) -> None:
        """All ranks must meet here."""
        checkpoints, replicas, position = (
            self.run.checkpoints,
            self.replicas,
            self.position.model_copy(),
        )
        attempt = self.reporter.attempt.number
        with self.reporter.phase("checkpoint"):
            if self.steps_alone:  # The last one must be whole before this one prunes any.
                self.reporter.wait_for_checkpoint()
                replicas.table([0])
            self.step.equalize()
            if replicas.is_chief:
                arrays = Arrays(self.step.model.get_weights(), self.step.optimizer_state())
                if not all(np.isfinite(array).all() for array in arrays.model):
                    raise not_finite("model", position.step)
                workers = replicas.workers if self.steps_alone else 1
                self.reporter.save(partial(checkpoints.save, attempt, position, arrays, workers))
            elif self.steps_alone:
                own = attempt, position.step, replicas.rank, self.step.optimizer_state()
                self.reporter.save(partial(checkpoints.save_optimizer, *own))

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
