"""One worker's training loop."""

import math
import pickle
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from trainers.config import Config
from trainers.errors import RunFailed
from trainers.runs.checkpoints import Arrays, Position
from trainers.runs.model_card import weights_sha256
from trainers.runs.records import Ending, Plan, Result
from trainers.training.callbacks import Callbacks
from trainers.training.devices import newer_than_the_build
from trainers.training.fit_task import FitTask
from trainers.training.loss_scale import not_finite
from trainers.training.replicas import Replicas
from trainers.training.reporter import Reporter
from trainers.training.schedule import Schedule
from trainers.training.strokes_task import StrokesTask
from trainers.training.sync import EveryStep, LocalSteps, Taken
from trainers.training.sync_choice import choose_sync
from trainers.training.task import Task
from trainers.training.xla import compile_step


class Loop:
    def __init__(self, replicas: Replicas, reporter: Reporter, config: Config, plan: Plan) -> None:
        """All ranks must meet here."""
        self.replicas, self.reporter, self.config, self.plan = replicas, reporter, config, plan
        self.run = reporter.attempt.run
        self.task = task = self._build_task()
        self.step = task.step
        parts, _ = task.sample()
        reporter.note(newer_than_the_build())
        reporter.note(compile_step(self.step, replicas, config, parts[0]))
        self.choice = choose_sync(replicas, self.step, config, reporter, parts)
        self.steps_alone = self.choice.sync != "step"
        reporter.note(self.choice.reason)

        self.position, self._saved_callbacks = self._restore()
        self.schedule = Schedule(
            config, task.steps_per_epoch, self.position, plan, task.validation_steps, task.by_epoch
        )
        reporter.report.step, reporter.report.sync = self.position.step, self.choice.sync
        reporter.report.progress = self.schedule.progress(self.position.step)
        reporter.gradients_ready_at = self.step.ready_at
        self._judged_in_full = ""  # the checksum of those weights

    def train(self) -> Result:
        self._start_callbacks(self.task.callbacks())
        spent = self.schedule.progress(self.position.step) >= 1
        ending: Ending = "finished" if spent else self._take_steps()
        with self.reporter.phase("checkpoint"):
            self.reporter.wait_for_checkpoint()
        if ending != "paused":
            self.callbacks.end()  # which may bring back earlier weights
            if self._judged_in_full != weights_sha256(self.step.model):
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
        self._start_callbacks([])
        self._take_steps(keep=False)

    def _take_steps(self, keep: bool = True) -> Ending:
        sync, callbacks, have_met = self._sync(keep), self.callbacks, True
        with self.task.slices(self.position.step, self.steps_alone) as slices:
            while True:
                callbacks.before_step(self._epoch(), have_met)
                with self.reporter.phase("input"):
                    parts, drawings = next(slices)
                taken = sync.take_step(parts)  # Where the ranks meet, they hear the orders.
                self._count_step(taken, drawings)
                callbacks.after_step(taken.gradients.figures, have_met := taken.met)

                orders = taken.orders
                if keep and (orders.validate or callbacks.stop):
                    self._end_epoch(in_full=bool(orders.finish or orders.stop))
                if keep and (orders.save or callbacks.stop):
                    self._save()
                if callbacks.stop and not orders.finish:
                    self.reporter.end_early()
                    return "finished"
                if orders.ending:
                    return orders.ending

    def _build_task(self) -> Task:
        kind = FitTask if self.run.record.is_fit else StrokesTask
        try:
            return kind(self.replicas, self.reporter, self.config, self.plan)
        except (tf.errors.ResourceExhaustedError, MemoryError) as error:
            raise RunFailed(
                "The model's weights don't fit a worker's memory, whatever the batch. "
                "Choose a smaller model, or give each worker more with --gpu-memory."
            ) from error

    def _restore(self) -> tuple[Position, Sequence[np.ndarray]]:
        if checkpoint := self.plan.checkpoint:
            rank = self.replicas.rank if self.steps_alone else 0
            position, arrays = self.run.checkpoints.load(checkpoint, rank)
            self.step.restore(arrays)
            return position, arrays.callbacks
        self.task.start_afresh()
        self.step.share_the_chiefs_weights()
        return Position(), []

    def _start_callbacks(self, callbacks: list[Any]) -> None:
        task, epochs = self.task, self.config.validations
        if task.by_epoch:
            epochs = task.first_epoch + math.ceil(self.config.budget.epochs or 1)
        self.callbacks = Callbacks(
            self.replicas,
            self.step,
            self.position,
            callbacks,
            epochs=epochs,
            steps=task.steps_per_epoch,
        )
        self.callbacks.begin(self._saved_callbacks)

    def _epoch(self) -> int:
        """As callbacks count."""
        if self.task.by_epoch:
            return self.task.first_epoch + self.position.step // self.task.steps_per_epoch
        return self.schedule.validations

    def _stage(self) -> int:
        """The number of the validation that is due, from 1."""
        if self.task.by_epoch:
            return self.task.first_epoch + math.ceil(self.position.step / self.task.steps_per_epoch)
        return self.schedule.validations

    def _sync(self, keep: bool) -> EveryStep:
        shared = self.replicas, self.step, self.schedule, self.position, self.reporter
        if self.choice.sync == "step":
            return EveryStep(*shared, self.choice.bits)
        return LocalSteps(*shared, self.choice.bits, self.choice.sync, whole_rounds=not keep)

    def _count_step(self, taken: Taken, drawings: int) -> None:
        self.schedule.start_clock()
        position, loss = self.position, taken.gradients.loss
        position.step, position.seconds = position.step + 1, self.schedule.seconds
        position.metrics = None
        if not math.isfinite(loss):  # All ranks will fail when they next meet.
            return
        self.reporter.step_done(
            position.step, self.schedule.progress(position.step), loss, drawings
        )
        if self.replicas.is_chief:
            values = {"loss": round(loss, 5), "learning_rate": float(f"{taken.rate:.5g}")}
            values |= self.step.objective.cheap_logs(taken.gradients.figures)
            drawings = self.task.count(position.step - 1)
            self.reporter.steps.add(**self._clocks(), drawings=drawings, **values)
            self.reporter.events.add(position.step, "train", **values)

    def _clocks(self) -> dict[str, float]:
        held = self.plan.worker_seconds + self.plan.workers * (time.time() - self.plan.created)
        seconds = round(self.position.seconds, 3)
        return {"step": self.position.step, "seconds": seconds, "worker_seconds": round(held, 3)}

    def _end_epoch(self, in_full: bool) -> None:
        logs = self.callbacks.training_logs()
        logs |= {f"val_{name}": value for name, value in self._validate(in_full).items()}
        with self.reporter.phase("validation"):
            self.callbacks.end_epoch(logs)

    def _validate(self, in_full: bool) -> dict[str, Any]:
        """Checkpoints are all ranked by the subset, so that they compare. All ranks meet here."""
        position, reporter, task = self.position, self.reporter, self.task
        with reporter.phase("validation"):
            logs = self.callbacks.training_logs() if task.by_epoch else {}
            progress = self.schedule.progress(position.step)
            found = task.validate(position.step, progress, in_full, self.callbacks.keras)
        self._judged_in_full = weights_sha256(self.step.model) if in_full or task.by_epoch else ""
        prefix = "val_" if task.by_epoch else ""
        reporter.report.metrics = metrics = _numbers(logs) | _numbers(found.metrics, prefix)
        if self.replicas.is_chief and position.metrics is None:
            row = {"stage": self._stage(), "drawings": found.drawings} | metrics | self._clocks()
            reporter.validations.add(**row)
            reporter.events.add(position.step, "validation", **metrics)
        position.metrics = _numbers(found.for_ranking, prefix)
        return found.for_ranking

    def _save(self) -> None:
        """All ranks must meet here."""
        checkpoints, replicas = self.run.checkpoints, self.replicas
        attempt, position = self.reporter.attempt.number, self.position.model_copy()
        with self.reporter.phase("checkpoint"):
            if self.steps_alone:  # The last one must be whole before this one prunes any.
                self.reporter.wait_for_checkpoint()
                replicas.table([0])
            self.step.equalize()
            if replicas.is_chief:
                weights = self.step.model.get_weights()
                if not all(np.isfinite(array).all() for array in weights):
                    raise not_finite("model", position.step)
                arrays = Arrays(weights, self.step.optimizer_state(), self.callbacks.saved())
                workers = replicas.workers if self.steps_alone else 1
                self.reporter.save(partial(checkpoints.save, attempt, position, arrays, workers))
            elif self.steps_alone:
                own = attempt, position.step, replicas.rank, self.step.optimizer_state()
                self.reporter.save(partial(checkpoints.save_optimizer, *own))

    def _export(self, result: Result) -> None:
        if self.config.callbacks:
            self.run.callback_states.write(pickle.dumps(self.callbacks.states()))
        self.task.export(result)


def _numbers(logs: dict[str, Any], prefix: str = "") -> dict[str, float]:
    """What a run's records can hold. A metric may also be a list, or NaN."""
    scalars = {name: value for name, value in logs.items() if isinstance(value, int | float)}
    return {prefix + name: value for name, value in scalars.items() if math.isfinite(value)}
