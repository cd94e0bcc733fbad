"""A worker's link to the run folder. Storage is slow, so the loop leaves it to threads."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Self

import psutil
import tensorflow as tf

from trainers.errors import StorageError
from trainers.gpus import visible_gpus
from trainers.runs.pace import pace_of
from trainers.runs.records import PHASES, Ending, WorkerReport
from trainers.runs.run import Attempt
from trainers.runs.series import SeriesWriter
from trainers.training.tensorboard import EventWriter

SAMPLE_SECONDS = 5


class Reporter:
    def __init__(self, attempt: Attempt, rank: int, node: str = "") -> None:
        self.attempt = attempt
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        self.report = WorkerReport(rank=rank, node=node, visible_gpus=gpus)
        self.requested_ending: Ending | None = None
        self.steps = SeriesWriter(attempt.steps)
        self.validations = SeriesWriter(attempt.validations)
        self._usage = SeriesWriter(attempt.usage(rank))
        self.events = EventWriter(attempt.run.tensorboard, attempt.number)
        self._flushing = threading.Lock()
        self.gradients_ready_at: Callable[[], float] = lambda: 0.0
        self._warm, self._phase_began = False, 0.0
        self._saver = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._saving: Future[None] | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name="reporter", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        self._saver.shutdown()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        started, counts = time.perf_counter(), self._warm and name in PHASES
        if self._warm:
            self.report.phase, self._phase_began = name, time.time()
        self.beat()
        yield
        if counts:
            self.report.seconds[name] += time.perf_counter() - started

    @contextmanager
    def meeting(self) -> Iterator[None]:
        """Around the first all-reduces, which hang where the network is set up wrongly."""
        self.report.phase = "meeting"
        self.beat()
        yield
        self.report.phase = "starting"
        self.beat()

    def count_as_sync(self, seconds: float) -> None:
        """The part of the last `compute` phase that went to waiting for the all-reduce."""
        if self._warm:
            self.report.seconds["compute"] -= seconds
            self.report.seconds["sync"] += seconds

    def note(self, text: str | None) -> None:
        """Tell the user, once."""
        if text:
            self.report.notes = [*self.report.notes, text]

    def end_early(self) -> None:
        self.note(f"Training was stopped early, at step {self.report.step:,}.")
        self.report.progress = 1.0

    def beat(self) -> None:
        self.report.beats += 1

    def step_done(self, step: int, progress: float, loss: float, drawings: int) -> None:
        report = self.report
        report.step, report.progress = step, progress
        report.loss = loss if report.loss is None else 0.9 * report.loss + 0.1 * loss
        report.drawings += drawings if self._warm else 0
        self._warm = True
        if self._saving and self._saving.done():
            self.wait_for_checkpoint()

    def save(self, checkpoint: Callable[[], object]) -> None:
        """Write a checkpoint while training goes on. If that fails, a later call raises."""

        def write() -> None:
            self.flush()  # first, so that the history up to any checkpoint is complete
            checkpoint()

        self.wait_for_checkpoint()
        self._saving = self._saver.submit(write)

    def wait_for_checkpoint(self) -> None:
        if saving := self._saving:
            self._saving = None
            saving.result()

    def flush(self) -> None:
        with self._flushing:
            for series in (self.steps, self.validations, self._usage):
                series.flush()
            with suppress(tf.errors.OpError):  # Its scratch file may be on a full disk.
                self.events.flush()

    def _keep_up(self) -> None:
        pace, began = pace_of(self.attempt.folder), time.time()
        sampled, flushed, written = 0.0, 0.0, None
        while True:
            closing, now, report = self._closing.is_set(), time.time(), self.report
            # Only a checkpoint that can't be written ends the run. This tries again soon.
            with suppress(StorageError):
                if report.rank == 0:
                    self.requested_ending = self.attempt.requested_ending()
                if now - sampled >= SAMPLE_SECONDS:
                    sampled = now
                    self._sample_usage()
                # Often at first, when someone is watching for the curve to appear.
                if closing or now - flushed >= min(pace.flush, pace.beat + 1 + (now - began) / 30):
                    flushed = now
                    self.flush()
                state = (self._warm or report.phase, report.drawings > 0, report.metrics)
                if closing or state != written or now - report.updated >= pace.beat:
                    report.updated, written = now, state
                    self.attempt.save_report(self._as_it_stands())
            if closing:
                return
            self._closing.wait(pace.look)

    def _as_it_stands(self) -> WorkerReport:
        """Only the step's graph knows when it has begun to wait for the others, so it is asked."""
        report = self.report
        if report.phase == "compute" and self.gradients_ready_at() > self._phase_began:
            return report.model_copy(update={"phase": "sync", "beats": report.beats + 1})
        return report

    def _sample_usage(self) -> None:
        gpus = visible_gpus() if self.report.visible_gpus else []
        self._usage.add(
            time=time.time(),
            step=self.report.step,
            drawings=self.report.drawings,
            seconds=dict(self.report.seconds),
            memory_mib=psutil.Process().memory_info().rss >> 20,
            gpus=[{"index": g.index, "use": g.use, "used_mib": g.used_mib} for g in gpus],
        )
