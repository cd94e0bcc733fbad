"""How the supervisor gets an attempt's workers started, and ended if they won't end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from trainers.ray_worker import train_worker
from trainers.runs.records import Plan, Process, WorkerReport
from trainers.runs.run import Attempt

from ..cluster.session import Cluster
from ..cluster.worker_group import on_node, run_on_workers


class Launcher(Protocol):
    def run(self, attempt: Attempt, plan: Plan) -> None:
        """Returns when the workers have ended. Raises WorkersFailed if they ended badly."""

    def kill(self, workers: Sequence[WorkerReport]) -> None: ...


@dataclass(frozen=True)
class RayLauncher:
    cluster: Cluster
    accelerator_type: str | None

    def run(self, attempt: Attempt, plan: Plan) -> None:
        worker = partial(train_worker, attempt)
        run_on_workers(worker, plan, self.accelerator_type)

    def kill(self, workers: Sequence[WorkerReport]) -> None:
        """Kill the workers' processes.

        Ray ends a worker by asking it to, which a frozen one never hears.
        """
        import ray

        up = {node["NodeID"] for node in self.cluster.nodes()}
        if kills := [on_node(w.node, Process.kill, w.process) for w in workers if w.node in up]:
            ray.wait(kills, num_returns=len(kills), timeout=10)
