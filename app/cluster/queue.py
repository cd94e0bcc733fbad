"""Wait until a cluster has room for workers."""

import time
from collections.abc import Callable
from typing import Protocol

from trainers.errors import Code, RunFailed

from .sizing import Sizing

SETTLE_SECONDS = 3  # Ray's count of free resources lags behind workers that come and go.


class QueueTimeout(RunFailed):
    code: Code = "queue_timeout"


class Nodes(Protocol):
    """What waiting needs of a `Cluster`."""

    @property
    def can_grow(self) -> bool: ...
    def room(self, sizing: Sizing) -> int: ...
    def ask_for(self, sizing: Sizing, workers: int, running: int = 0) -> None: ...
    def why_no_nodes(self) -> str: ...
    def has_given_up(self, sizing: Sizing) -> bool: ...


class Wait:
    """One wait for room, which began when this was made."""

    def __init__(self, cluster: Nodes, sizing: Sizing, timeout: float) -> None:
        self._cluster = cluster
        self._sizing = sizing
        self._timeout = timeout
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def status(self, room: int) -> str:
        """Return what is being waited for. Raises QueueTimeout once waiting is of no use."""
        need = f"{self._sizing.describe(self._sizing.fewest)}, and there is room for {room}."
        refusal = self._cluster.why_no_nodes()
        if refusal and self._cluster.has_given_up(self._sizing):
            raise QueueTimeout(
                f"It needs {need}{refusal}",
                remedy="Fix the cluster's file, run `ray up` again, and resume.",
                code="setup_failed",
            )
        if self.seconds > self._timeout:
            raise QueueTimeout(
                f"Waited {self.seconds:.0f} s for {need}{refusal} Resume it when there is more."
            )
        asked = " The cluster has been asked for more nodes." if self._cluster.can_grow else ""
        return f"Waiting for {need}{refusal or asked}"


def wait_for_room(
    cluster: Nodes,
    sizing: Sizing,
    timeout: float,
    keeps_waiting: Callable[[str], bool],
    poll_seconds: float = 0.5,
) -> int:
    """Return how many workers can start, or 0 if `keeps_waiting` says no. Raises QueueTimeout.

    With room for fewer than the most, it first lets Ray's count settle. `keeps_waiting` is called
    with a status line before each pause.
    """
    wait = Wait(cluster, sizing, timeout)
    try:
        while True:
            room = cluster.room(sizing)
            has_settled = wait.seconds > SETTLE_SECONDS
            if room >= sizing.most or (room >= sizing.fewest and has_settled):
                return min(room, sizing.most)
            if has_settled:
                cluster.ask_for(sizing, sizing.most)
            if not keeps_waiting(wait.status(room)):
                return 0
            # Workers that have just ended give their room back within moments.
            time.sleep(min(poll_seconds, 0.02 + wait.seconds))
    finally:
        cluster.ask_for(sizing, 0)
