"""Time real steps at several worker counts and batch sizes, and say which set-up to choose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from trainers.config import Budget, Config
from trainers.errors import RunFailed
from trainers.ray_worker import rehearsal_worker
from trainers.runs.profile import Profile, Setup
from trainers.runs.records import Plan, WorkerSpeed
from trainers.runs.run import Attempt, Run
from trainers.storage import Location

from ..cluster.session import Cluster
from ..cluster.sizing import Capacity, Sizing, fit
from ..cluster.worker_group import WorkersFailed, run_on_workers
from ..console.terminal import Terminal
from ..runs.bottleneck import bottleneck_of, step_shares
from ..runs.inputs import RunInputs
from ..runs.launch import Launch

WORTH_MORE_WORKERS = 1.03  # A smaller gain than this is within the noise.


@dataclass(frozen=True)
class ProfileLaunch(Launch):
    worker_counts: list[int] | None
    batch_sizes: list[int] | None
    seconds: float

    def size(self, capacity: Capacity) -> Sizing:
        """One size of worker for every count, so that the counts can be compared."""
        resources, counts = self.config.resources, self.worker_counts
        if counts:
            resources = resources.model_copy(update={"workers": (max(counts), max(counts))})
        return fit(resources, capacity(resources)).for_a_comparison(resources)


def start(launch: ProfileLaunch, cluster: Cluster, terminal: Terminal) -> Profile:
    config, sizing = launch.config, launch.check(cluster.capacity)
    doubling = [2**power for power in range(sizing.most.bit_length())]
    counts = launch.worker_counts or sorted({*doubling, sizing.most})
    sizes = launch.batch_sizes or [times * config.batch_size for times in (1, 2, 4)]
    inputs = RunInputs.gather(launch.data, config, launch.storage, cluster, terminal)
    profiler = Profiler(config, sizing, inputs, cluster)
    return profiler.profile(launch.name, counts, sizes, launch.seconds, launch.storage, terminal)


class Profiler:
    def __init__(self, config: Config, sizing: Sizing, inputs: RunInputs, cluster: Cluster) -> None:
        self._config, self._sizing = config, sizing
        self._inputs, self._cluster = inputs, cluster
        self._reports: dict[tuple[int, int], list[WorkerSpeed]] = {}  # by workers and batch
        self._notes: list[str] = []

    def profile(
        self,
        name: str,
        counts: Sequence[int],
        batch_sizes: Sequence[int],
        seconds: float,
        storage: Location,
        terminal: Terminal,
    ) -> Profile:
        with storage.scratch_folder("profile") as scratch:
            for workers in counts:
                sizing = replace(self._sizing, fewest=workers, most=workers)
                if self._cluster.await_room(sizing, self._config.recovery.queue_timeout) < workers:
                    raise RunFailed(f"There is no room for {sizing.describe(workers)} just now.")
                with terminal.progress("Profiling") as update:
                    update(sizing.describe(workers), counts.index(workers) / len(counts))
                    self._rehearse(workers, sorted(batch_sizes), seconds, scratch)
        if not self._reports:
            raise RunFailed(self._notes[0])
        profile = self._conclude(name)
        profile.save(storage)
        return profile

    def _rehearse(self, workers: int, sizes: list[int], seconds: float, scratch: Location) -> None:
        attempts, cause = [], None
        for size in sizes:
            attempt, plan = self._attempt(
                Run(scratch / f"{workers}-{size}"), workers, size, seconds
            )
            attempts.append(attempt)
        try:
            work, kind = partial(rehearsal_worker, attempts), self._sizing.accelerator_type
            run_on_workers(work, plan, scratch / f"ray-{workers}", kind)
        except WorkersFailed as error:
            cause = error.cause
        for size, attempt in zip(sizes, attempts, strict=True):
            reports = attempt.reports(workers)
            speeds = [speed for report in reports if (speed := report.speed())]
            if len(speeds) < workers or (cause and reports[0].progress < 1):
                self._notes.append(f"--workers {workers} --batch-size {size} failed: {cause}")
                return
            self._reports[workers, size] = speeds

    def _attempt(self, run: Run, workers: int, size: int, seconds: float) -> tuple[Attempt, Plan]:
        changes = {"batch_size": size, "budget": Budget(minutes=seconds / 60), "max_cost": None}
        config, sizing = self._config.model_copy(update=changes), self._sizing
        self._inputs.create(run, config)
        attempt = run.claim_attempt(0, config)
        plan = sizing.plan(workers, config)
        attempt.save_plan(plan)
        return attempt, plan

    def _conclude(self, name: str) -> Profile:
        measured = [
            self._setup(workers, size, sum(s.samples_per_s for s in speeds), step_shares(speeds))
            for (workers, size), speeds in self._reports.items()
        ]
        for setup in measured:
            base = next(other for other in measured if other.batch_size == setup.batch_size)
            setup.efficiency = _each(setup) / _each(base)

        widest = [s for s in measured if s.workers == measured[-1].workers]
        asked = min(widest, key=lambda s: abs(math.log(s.batch_size / self._config.batch_size)))
        limit = bottleneck_of(self._reports[asked.workers, asked.batch_size], asked.efficiency)
        top = max(setup.samples_per_s for setup in measured)
        thriftiest = max(map(_each, measured))
        return Profile(
            name=name,
            worker=self._sizing.describe(1).removeprefix("1 worker with "),
            setups=measured + self._estimates(widest[-1]),
            verdict=limit.cause,
            advice=f"With {asked.flags}: {limit.sentence}",
            # Of near equals, the one with fewer workers and the smaller batch, which learns faster.
            fastest=next(s for s in measured if s.samples_per_s * WORTH_MORE_WORKERS >= top),
            cheapest=next(s for s in measured if _each(s) * WORTH_MORE_WORKERS >= thriftiest),
            notes=self._notes,
        )

    def _estimates(self, base: Setup) -> list[Setup]:
        """Each worker keeps its share of the batch. A ring's traffic grows as (n - 1) / n."""
        if base.workers < 2:
            return []  # No all-reduce was measured.
        estimates = []
        for times in (2, 4):
            workers = times * base.workers
            sync = base.split["sync"] * (1 - 1 / workers) / (1 - 1 / base.workers)
            step = 1 - base.split["sync"] + sync
            split = {part: share / step for part, share in (base.split | {"sync": sync}).items()}
            setup = self._setup(
                workers, times * base.batch_size, times * base.samples_per_s / step, split
            )
            setup.estimated, setup.efficiency = True, (base.efficiency or 1) / step
            estimates.append(setup)
        return estimates

    def _setup(self, workers: int, size: int, speed: float, split: dict[str, float]) -> Setup:
        seconds, price = self._inputs.manifest["splits"]["train"] / speed, self._config.price
        gpus = (
            f" --gpus-per-worker {self._sizing.gpus:g}" if self._sizing.gpus not in (0, 1) else ""
        )
        return Setup(
            workers=workers,
            batch_size=size,
            samples_per_s=speed,
            split=split,
            epoch_seconds=seconds,
            epoch_dollars=None if price is None else seconds * workers * price / 3600,
            flags=f"--workers {workers} --cpus-per-worker {self._sizing.cpus:g}{gpus} "
            f"--batch-size {size}",
        )


def _each(setup: Setup) -> float:
    return setup.samples_per_s / setup.workers
