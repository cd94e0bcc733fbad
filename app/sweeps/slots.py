"""How many trials may run now. None starts before there is room, so none pays for waiting."""

from trainers.errors import Failure

from ..cluster.queue import QueueTimeout, Wait
from ..cluster.session import Cluster
from ..cluster.sizing import Sizing


class Slots:
    """The driver's loop calls `update`, and Tune's thread reads the attributes."""

    def __init__(self, cluster: Cluster, sizing: Sizing, most: int, timeout: float) -> None:
        self._cluster = cluster
        self._sizing = sizing
        self._timeout = timeout
        self._wait: Wait | None = None
        self.most = most
        self.count = 0
        self.is_closed = False
        self.failure: Failure | None = None

    def __getstate__(self) -> dict[str, object]:
        """Tune pickles its searcher, for a snapshot that is never read."""
        return {}

    def update(self, trials_left: int, running: int) -> str | None:
        """Count the slots, and ask for the rest. With none at all, says what is waited for."""
        cluster = self._cluster
        sizing = self._sizing
        held = cluster.held()
        workers = held + cluster.room(sizing)
        self.count = min(self.most, max(workers // sizing.most, int(workers >= sizing.fewest)))
        # A trial that has lost its node asks for the next one itself.
        missing = 0 if self.is_closed else min(self.most, trials_left) - max(self.count, running)
        cluster.ask_for(sizing, max(0, missing) * sizing.most, held)
        if self.count or running:
            self._wait = None
            return None
        self._wait = self._wait or Wait(cluster, sizing, self._timeout)
        try:
            return self._wait.status(room=workers)
        except QueueTimeout as error:
            self.failure = error.failure
            self.is_closed = True
            return str(error)

    def close(self) -> None:
        self.is_closed = True
        self._cluster.ask_for(self._sizing, 0)
