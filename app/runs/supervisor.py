"""Drive a run to its end, through as many attempts as that takes.

A worker that dies, a hang, a drained node and a new node all lead the same way: this attempt ends,
and the next starts from the latest whole checkpoint, with as many workers as there is room for.
"""

import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress

from trainers.config import AnyConfig
from trainers.errors import OutOfMemory, RunFailed, SketchrayError, StorageError, WorkerLost
from trainers.runs.records import Ending, Plan, Status, Summary, WorkerReport
from trainers.runs.run import Attempt

from ..cluster.queue import SETTLE_SECONDS, wait_for_room
from ..cluster.session import Cluster
from ..cluster.sizing import Sizing
from ..cluster.worker_group import NoRoom, WorkersFailed
from ..console.signals import in_thread, noting_signals
from ..console.terminal import Terminal
from .cost import CostMeter
from .heartbeat import Heartbeat, Superseded
from .launcher import Launcher
from .tracking import tracked
from .watchdog import MEETING_REMEDIES, Watchdog, blame


class Interrupted(Exception):
    """The attempt ended for a reason that a restart may cure."""


class Supervisor:
    def __init__(
        self,
        attempt: Attempt,
        config: AnyConfig,
        cluster: Cluster,
        sizing: Sizing,
        launcher: Launcher,
        terminal: Terminal,
        on_tick: Callable[[Summary], None],
    ) -> None:
        self._run, self._config, self._on_tick = attempt.run, config, on_tick
        self._cluster, self._sizing, self._launcher = cluster, sizing, launcher
        self._heart = Heartbeat(attempt, cluster.capture, terminal)
        self._summary, self._warn = self._heart.summary, terminal.warn
        self._summary.weights_sha256 = None
        self._meter = CostMeter(self._summary, config)

    @property
    def _attempt(self) -> Attempt:
        return self._heart.attempt

    def supervise(self) -> Summary:
        summary = self._summary
        with noting_signals(self._heart.signals), tracked(self._run, self._config, self._warn):
            try:
                summary.set_status(self._attempts())
            except Superseded:
                raise
            except SketchrayError as error:
                summary.fail(error.failure)
                self._cluster.capture.note(error)
            self._cluster.ask_for(self._sizing, 0)
            self._meter.hold(0)
            self._publish()
            self._run.folder.remove_partial_files()  # of killed workers and drivers
        return summary

    def _attempts(self) -> Status:
        fruitless = 0  # restarts since the last new checkpoint
        while workers := self._wait_for_room():
            plan = self._plan(workers)
            try:
                ending = self._follow(plan)
            except OutOfMemory as error:
                ending = "paused"
                self._halve_the_micro_batch(error)
            except Interrupted as cause:
                ending = "paused"
                fruitless = (
                    1 if self._run.checkpoints.latest() != plan.checkpoint else fruitless + 1
                )
                if fruitless > self._config.recovery.max_restarts:
                    raise RunFailed(
                        f"Gave up after {fruitless - 1} restart(s) in a row without progress. The "
                        f"last cause: {cause}.",
                        remedy=f"See `sketchray logs {self._run.name}`.",
                        code="too_many_restarts",
                    ) from None
                self._summary.restarts += 1
                self._heart.event(f"Restarting: {cause}.")
            self._meter.hold(0)
            if ending != "paused":
                return ending
            if self._heart.stop_requested():
                break
            self._publish()  # why this attempt ended
            self._heart.attempt = self._run.claim_attempt(self._attempt.number, self._config)
        return "stopped"

    def _halve_the_micro_batch(self, error: OutOfMemory) -> None:
        """The next claim stores the new size, so `resume` keeps it."""
        if error.drawings == 1:
            raise RunFailed(
                f"{error} Choose a smaller model or encoding, or a larger GPU."
            ) from None
        size = (error.drawings + 1) // 2
        self._config = self._config.model_copy(update={"micro_batch_size": size})
        self._heart.event(f"{error} Going on with {size:,} at a time, and the same batch.")

    def _wait_for_room(self) -> int:
        """Return how many workers to start, or 0 if the run is stopped meanwhile."""

        def keeps_waiting(status: str) -> bool:
            self._summary.set_status("queued", status)
            self._publish()
            return not self._heart.stop_requested()

        if self._heart.stop_requested():
            return 0
        timeout = self._config.recovery.queue_timeout
        return wait_for_room(
            self._cluster, self._sizing, timeout, keeps_waiting, self._heart.pace.look
        )

    def _plan(self, workers: int) -> Plan:
        checkpoints, sizing = self._run.checkpoints, self._sizing
        checkpoint = checkpoints.latest(lambda why: self._heart.event(f"{why} Passing over it."))
        checkpoints.discard_after(checkpoint)
        # The first attempt's share of a batch stays the limit, so that fewer workers never need
        # more memory each.
        earlier = (Attempt(self._run, number).plan() for number in range(1, self._attempt.number))
        first = next(filter(None, earlier), None)
        plan = sizing.plan(
            workers,
            self._config,
            checkpoint=checkpoint,
            worker_seconds=self._summary.worker_seconds,
            deadline=self._meter.deadline(workers),
        )
        if first and not self._config.micro_batch_size:
            plan.micro_batch_size = first.micro_batch_size
        self._meter.hold(workers)
        self._attempt.save_plan(plan)
        summary = self._summary
        summary.status, summary.message = "running", f"Starting {sizing.describe(workers)}."
        summary.workers = workers
        summary.step = checkpoints.origin(checkpoint)[1] if checkpoint else 0
        self._cluster.capture.note(
            f"Attempt {self._attempt.number}: {summary.message} From step {summary.step}."
        )
        return plan

    def _follow(self, plan: Plan) -> Ending:
        """Launch the attempt and watch it. Returns how it ended."""
        attempt, watchdog = self._attempt, Watchdog(self._config.recovery, self._heart.pace.beat)
        # On the main thread, `fit` would take over Ctrl-C and abort without saving.
        launched = in_thread(lambda: self._launcher.run(attempt, plan))
        reports: list[WorkerReport] = []
        hang, refused, cramped_at = None, False, time.monotonic()
        while True:
            done = bool(wait([launched], self._heart.pace.look).done)
            with suppress(StorageError):  # The workers decide whether an outage ends the run.
                reports = attempt.reports(plan.workers)
                self._absorb(reports, plan)
                has_begun = any(report.updated for report in reports)
                if self._heart.stop_requested() and (not has_begun or len(self._heart.signals) > 1):
                    return "stopped"  # There is nothing to save, or the user won't wait for it.
                if plan.workers == self._sizing.most or not self._cluster.room(self._sizing):
                    cramped_at = time.monotonic()
                    missing = self._sizing.most - plan.workers if reports else 0
                    self._cluster.ask_for(self._sizing, missing, plan.workers)
                    if missing and (refusal := self._cluster.why_no_nodes()) and not refused:
                        refused = True
                        self._heart.event(f"Going on with {plan.workers} for now.{refusal}")
                self._pause_if_nodes_changed(reports, time.monotonic() - cramped_at)
            self._publish()
            watchdog.observe(reports)
            if done:
                break
            if watchdog.never_met(plan.workers):
                self._launcher.kill(reports)
                raise RunFailed(
                    "The workers' first all-reduce didn't end within "
                    f"{self._config.recovery.meet_timeout:g} s.",
                    remedy=MEETING_REMEDIES,
                    code="workers_never_met",
                )
            if hang is None and (hang := watchdog.diagnosis()):
                self._launcher.kill(reports)
                if not reports:
                    raise RunFailed(
                        f"The workers didn't start. See `sketchray logs {self._run.name}`."
                    )

        if error := launched.exception():
            self._launcher.kill(reports)
        if result := attempt.result():
            self._summary.step, self._summary.weights_sha256 = result.step, result.weights_sha256
            return result.ending
        self._cluster.capture.note(error)
        if not reports and isinstance(error, NoRoom):
            self._meter.refund()
            return "paused"  # Another run took the room first, so this one queues again.
        silent = watchdog.silent()
        raise _as_failure(error, hang or (f"{blame(silent)} stopped answering" if silent else None))

    def _pause_if_nodes_changed(self, reports: list[WorkerReport], spare_for: float) -> None:
        if self._cluster.draining() & {report.node for report in reports}:
            why = "A node has had notice to go. Saving, then moving off it."
        elif spare_for > SETTLE_SECONDS and reports and reports[0].drawings:
            why = "There is room for more workers. Saving, then growing."
        else:
            return
        if not self._attempt.requested_ending():
            self._attempt.request_pause()
            self._heart.event(why)

    def _absorb(self, reports: list[WorkerReport], plan: Plan) -> None:
        summary = self._summary
        for note in (note for report in reports for note in report.notes):
            self._heart.note(note)
        if reports and reports[0].rank == 0 and reports[0].loss is not None:
            chief, summary.message = reports[0], None
            summary.step, summary.progress, summary.loss = chief.step, chief.progress, chief.loss
            summary.metrics, summary.sync = chief.metrics or summary.metrics, chief.sync
        elif reports and reports[0].metrics:  # The budget was spent, so it only validated.
            summary.metrics, summary.progress = reports[0].metrics, reports[0].progress
        speeds = [speed for report in reports if (speed := report.speed())]
        if len(speeds) == plan.workers:
            summary.per_worker = speeds
            summary.samples_per_s = sum(speed.samples_per_s for speed in speeds)
            summary.input_wait = max(speed.input_wait for speed in speeds)

    def _publish(self) -> None:
        self._meter.read()
        self._heart.publish()
        self._on_tick(self._summary)


def _as_failure(error: BaseException | None, known_cause: str | None) -> Exception:
    failures = error.by_rank if isinstance(error, WorkersFailed) else {}
    for failure in failures.values():
        if isinstance(failure, RunFailed):
            return failure
    if known_cause:
        return Interrupted(known_cause)
    if failures:
        # Those that lived to complain are blamed only if none has died.
        dead = [rank for rank, failure in failures.items() if not isinstance(failure, WorkerLost)]
        ranks = " and ".join(f"worker {rank}" for rank in sorted(dead or failures))
        said = "" if dead else f" ({next(iter(failures.values()))})"
        return Interrupted(f"{ranks} died or lost contact{said}")
    return Interrupted(" ".join(str(error).split())[:300] or "the workers ended without a result")
