"""Drive a run to its end, through as many attempts as that takes.

A worker that dies, a hang, a drained node and a new node all lead the same way: this attempt ends,
and the next starts from the latest whole checkpoint, with as many workers as there is room for.
"""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import ray

from app.cluster import Cluster
from app.sizing import Sizing
from app.terminal import Terminal
from app.watchdog import Watchdog, blame
from trainers import ray_train
from trainers.config import Config
from trainers.errors import RunFailed, SketchrayError, StorageError
from trainers.runs.records import Plan, Process, Status, Summary, WorkerReport
from trainers.runs.run import Attempt

SETTLE_SECONDS = 3  # Ray's count of free resources lags behind workers that come and go.


class Interrupted(Exception):
    """The attempt ended for a reason that a restart may cure."""


class Superseded(SketchrayError):
    """Another command has taken the run over, so this one may write nothing more."""


class Supervisor:
    def __init__(
        self,
        attempt: Attempt,
        config: Config,
        cluster: Cluster,
        sizing: Sizing,
        terminal: Terminal,
        on_tick: Callable[[Summary], None],
    ) -> None:
        self._run, self._attempt, self._config = attempt.run, attempt, config
        self._cluster, self._sizing = cluster, sizing
        self._terminal, self._on_tick = terminal, on_tick
        self._summary = self._run.summary()
        self._summary.driver, self._summary.weights_sha256 = Process.this(), None
        self._pause = 0.5 if self._run.folder.is_local else 2.0
        self._signals = 0

    def supervise(self) -> Summary:
        summary = self._summary
        with self._signals_request_stop():
            try:
                summary.status, summary.message = self._attempts(), None
            except Superseded:
                raise
            except SketchrayError as error:
                summary.status, summary.message = "failed", str(error)
                print(error)
            self._publish()
        return summary

    def _attempts(self) -> Status:
        fruitless = 0  # restarts since the last new checkpoint
        while workers := self._wait_for_room():
            plan = self._plan(workers)
            try:
                ending = self._follow(plan)
            except Interrupted as cause:
                ending = "paused"
                fruitless = (
                    1 if self._run.checkpoints.latest() != plan.checkpoint else fruitless + 1
                )
                if fruitless > self._config.recovery.max_restarts:
                    raise RunFailed(
                        f"Gave up after {fruitless - 1} restart(s) in a row without progress. The "
                        f"last cause: {cause}. See `sketchray logs {self._run.name}`."
                    ) from None
                self._summary.restarts += 1
                self._event(f"Restarting: {cause}.")
            if ending != "paused":
                return ending
            if self._stop_requested():
                break
            self._attempt = self._run.claim_attempt(self._attempt.number, self._config)
        return "stopped"

    def _wait_for_room(self) -> int:
        """How many workers to start. 0 if the run is stopped meanwhile."""
        sizing, started = self._sizing, time.monotonic()
        while not self._stop_requested():
            room, waited = self._cluster.room(sizing), time.monotonic() - started
            if room >= sizing.most or (room >= sizing.fewest and waited > SETTLE_SECONDS):
                return min(room, sizing.most)
            need = f"{sizing.describe(sizing.fewest)}, and there is room for {room}"
            if waited > self._config.recovery.queue_timeout:
                raise RunFailed(
                    f"Waited {waited:.0f} s for {need}. Resume the run when there is more."
                )
            self._summary.status, self._summary.message = "queued", f"Waiting for {need}."
            self._publish()
            time.sleep(self._pause)
        return 0

    def _plan(self, workers: int) -> Plan:
        checkpoints, sizing = self._run.checkpoints, self._sizing
        checkpoint = checkpoints.latest(lambda why: self._event(f"{why} Passing over it."))
        checkpoints.discard_after(checkpoint)
        # The first attempt's share of a batch stays the limit, so that fewer workers never need
        # more memory each.
        earlier = (Attempt(self._run, number).plan() for number in range(1, self._attempt.number))
        first = next(filter(None, earlier), None)
        mirrored = self._config.resources.placement == "mirrored"
        replicas = workers * (max(1, int(sizing.gpus)) if mirrored else 1)
        share = first.micro_batch_size if first else math.ceil(self._config.batch_size / replicas)
        plan = Plan(
            workers=workers,
            cpus_per_worker=sizing.cpus,
            gpus_per_worker=sizing.gpus,
            micro_batch_size=self._config.micro_batch_size or share,
            checkpoint=checkpoint,
        )
        (self._attempt.folder / "plan.json").write(plan.encode())
        summary = self._summary
        summary.status, summary.message = "running", f"Starting {sizing.describe(workers)}."
        summary.workers = workers
        summary.step = checkpoints.origin(checkpoint)[1] if checkpoint else 0
        print(f"Attempt {self._attempt.number}: {summary.message} From step {summary.step}.")
        return plan

    def _follow(self, plan: Plan) -> Any:
        """Launch the attempt and watch it. Returns how it ended."""
        attempt, watchdog = self._attempt, Watchdog(self._config.recovery)
        worker = partial(ray_train.train_worker, attempt)
        scratch, kind = attempt.folder / "ray", self._sizing.accelerator_type
        launched = _in_thread(lambda: ray_train.run_on_workers(worker, plan, scratch, kind))
        reports: list[WorkerReport] = []
        hang, cramped_at = None, time.monotonic()
        while True:
            done = bool(wait([launched], self._pause).done)
            with suppress(StorageError):  # The workers decide whether an outage ends the run.
                reports = attempt.reports(plan.workers)
                self._absorb(reports, plan)
                if self._stop_requested() and (not reports or self._signals > 1):
                    return "stopped"  # There is nothing to save, or the user won't wait for it.
                if plan.workers == self._sizing.most or not self._cluster.room(self._sizing):
                    cramped_at = time.monotonic()
                self._pause_if_nodes_changed(reports, time.monotonic() - cramped_at)
            self._publish()
            watchdog.observe(reports)
            if done:
                break
            if hang is None and (hang := watchdog.diagnosis()):
                self._kill(reports)
                if not reports:
                    raise RunFailed(
                        f"The workers didn't start. See `sketchray logs {self._run.name}`."
                    )

        if error := launched.exception():
            self._kill(reports)
        if result := attempt.result():
            self._summary.step, self._summary.weights_sha256 = result.step, result.weights_sha256
            return result.ending
        print(error)
        silent = watchdog.silent()
        raise _as_failure(error, hang or (f"{blame(silent)} stopped answering" if silent else None))

    def _pause_if_nodes_changed(self, reports: list[WorkerReport], spare_for: float) -> None:
        if not reports or self._attempt.requested_ending():
            return
        if not self._cluster.is_private and self._cluster.draining() & {r.node for r in reports}:
            self._event("A node has had notice to go. Saving, then moving off it.")
            self._attempt.request_pause()
        elif spare_for > SETTLE_SECONDS and reports[0].drawings:
            self._event("There is room for more workers. Saving, then growing.")
            self._attempt.request_pause()

    def _absorb(self, reports: list[WorkerReport], plan: Plan) -> None:
        summary = self._summary
        if reports and reports[0].rank == 0 and reports[0].loss is not None:
            chief, summary.message = reports[0], None
            summary.step, summary.progress, summary.loss = chief.step, chief.progress, chief.loss
            summary.metrics = chief.metrics or summary.metrics
        elif reports and reports[0].metrics:  # The budget was spent, so it only validated.
            summary.metrics, summary.progress = reports[0].metrics, reports[0].progress
        speeds = [speed for report in reports if (speed := report.speed())]
        if len(speeds) == plan.workers:
            summary.per_worker = speeds
            summary.samples_per_s = sum(speed["samples_per_s"] for speed in speeds)
            summary.input_wait = max(speed["input_wait"] for speed in speeds)

    def _publish(self) -> None:
        """Write the summary, which is also the heartbeat, and the log."""
        summary = self._summary
        summary.attempt, summary.updated = self._attempt.number, time.time()
        with suppress(StorageError):
            if Attempt(self._run, summary.attempt + 1).claim():
                raise Superseded(
                    f"Another command has resumed {self._run.name!r}, so this one ends."
                )
            (self._run.folder / "summary.json").write(summary.encode())
            if chatter := self._cluster.chatter.take():
                self._run.log.append(chatter)
        self._on_tick(summary)

    def _event(self, text: str) -> None:
        self._summary.events = [*self._summary.events[-19:], text]
        self._terminal.warn(text)
        print(text)

    def _stop_requested(self) -> bool:
        requested = self._attempt.requested_ending() == "stopped"
        if self._signals and not requested:
            self._terminal.warn("Saving, then stopping. Press Ctrl-C again to stop at once.")
            self._attempt.request_stop()
        return requested or self._signals > 0

    def _kill(self, reports: list[WorkerReport]) -> None:
        up = {node["NodeID"] for node in self._cluster.nodes()}
        kills = [
            ray_train.on_node(r.node, ray_train.kill, r.process) for r in reports if r.node in up
        ]
        if kills:
            ray.wait(kills, num_returns=len(kills), timeout=10)

    @contextmanager
    def _signals_request_stop(self) -> Iterator[None]:
        def count(*_: object) -> None:
            self._signals += 1

        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # not under nohup
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, count) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _in_thread(function: Callable[[], Any]) -> Future[Any]:
    """On the main thread, `fit` would take over Ctrl-C and abort without saving."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="ray-train", daemon=True).start()
    return future


def _as_failure(error: BaseException | None, known_cause: str | None) -> Exception:
    failures = getattr(error, "worker_failures", {})
    for failure in failures.values():
        if isinstance(failure, RunFailed):
            return RunFailed(str(failure))
    if known_cause:
        return Interrupted(known_cause)
    if failures:
        ranks = " and ".join(f"worker {rank}" for rank in sorted(failures))
        return Interrupted(f"{ranks} died or lost contact")
    return Interrupted(" ".join(str(error).split())[:300] or "the workers ended without a result")
