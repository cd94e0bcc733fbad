"""A cluster and workers that need no Ray, so that the supervisor's rules are tested in moments.

The workers talk to the supervisor as real ones do: through the run folder alone.
"""

import threading
import time

import numpy as np

from app.cluster.sizing import Sizing
from app.cluster.worker_group import WorkersFailed
from app.console.capture import Capture
from app.console.terminal import Terminal
from app.runs.supervisor import Supervisor
from trainers.runs.checkpoints import Arrays, TrainState
from trainers.runs.records import Result, WorkerReport

CHECKPOINT_EVERY = 5


class Nodes:
    """Stands in for `Cluster`. Each node has room for one worker."""

    can_grow = False

    def __init__(self, *names):
        self.up, self.leaving, self.taken = list(names), set(), []

    def free(self):
        return [name for name in self.up if name not in self.leaving and name not in self.taken]

    def room(self, sizing):
        return len(self.free())

    def draining(self):
        return self.leaving

    def why_no_nodes(self):
        return ""

    def ask_for(self, sizing, workers, running=0):
        pass


class Workers:
    """Stands in for the launcher. `script` maps (attempt, step) to what happens after that step."""

    def __init__(self, nodes, script):
        self._nodes, self._script = nodes, script
        self.killed, self._is_killed = [], threading.Event()

    def run(self, attempt, plan):
        self._is_killed.clear()
        self._nodes.taken = self._nodes.free()[: plan.workers]
        try:
            self._train(attempt, plan)
        finally:
            self._nodes.taken = []

    def kill(self, workers):
        self.killed.append([worker.rank for worker in workers])
        self._is_killed.set()

    def hang(self):
        self._is_killed.wait()
        die()

    def _train(self, attempt, plan):
        checkpoints, ending = attempt.run.checkpoints, None
        step = checkpoints.origin(plan.checkpoint)[1] if plan.checkpoint else 0
        while not ending:
            step += 1
            for rank, node in enumerate(self._nodes.taken):
                attempt.save_report(
                    WorkerReport(
                        rank=rank, node=node, updated=time.time(), phase="compute", step=step,
                        beats=2 * step - rank, loss=1, drawings=step,
                        seconds={"input": 1, "compute": 9, "sync": 0},
                    )
                )  # fmt: skip
            spent = step >= attempt.claim().config.budget.steps
            ending = "finished" if spent else attempt.requested_ending()
            if ending or step % CHECKPOINT_EVERY == 0:
                checkpoints.save(attempt.number, TrainState(step=step), Arrays([np.zeros(1)], []))
            self._script.get((attempt.number, step), lambda: None)()
        attempt.save_result(Result(ending=ending, step=step, weights_sha256=""))


def die(error=None):
    raise WorkersFailed("the group failed", {1: error or OSError("the actor died")})


def supervise(run, workers, nodes, fewest=2, most=2):
    config = run.config()
    attempt = run.claim_attempt(run.last_attempt().number, config)
    with Capture() as nodes.capture:
        sizing = Sizing(fewest, most, cpus=1, gpus=0)
        Supervisor(attempt, config, nodes, sizing, workers, Terminal(), lambda _: None).supervise()
    return run.summary()
