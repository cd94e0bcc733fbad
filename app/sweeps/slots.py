"""How many trials may run now. None starts before there is room, so none pays for waiting."""

import time

from ..cluster.session import Cluster
from ..cluster.sizing import Sizing


class Slots:
    """The driver's loop calls `update`, and Tune's thread reads the attributes."""

    def __init__(self, cluster: Cluster, sizing: Sizing, most: int, timeout: float) -> None:
        self._cluster, self._sizing, self._timeout = cluster, sizing, timeout
        self.most, self.count, self.is_closed = most, 0, False
        self.timed_out: str | None = None
        self._had_some = time.monotonic()

    def __getstate__(self) -> dict[str, object]:
        """Tune pickles its searcher, for a snapshot that is never read."""
        return {}

    def update(self, trials_left: int, running: int) -> str | None:
        """Count the slots, and ask for the rest. With none at all, says what is waited for."""
        cluster, sizing = self._cluster, self._sizing
        held = cluster.held()
        workers = held + cluster.room(sizing)
        self.count = min(self.most, max(workers // sizing.most, int(workers >= sizing.fewest)))
        # A trial that has lost its node asks for the next one itself.
        missing = 0 if self.is_closed else min(self.most, trials_left) - max(self.count, running)
        cluster.ask_for(sizing, max(0, missing) * sizing.most, held)
        need = f"{sizing.describe(sizing.fewest)}.{cluster.why_no_nodes()}"
        if self.count or running:
            self._had_some = time.monotonic()
            return None
        if (waited := time.monotonic() - self._had_some) > self._timeout:
            self.timed_out = f"Waited {waited:.0f} s for {need} Resume it when there is room."
            self.is_closed = True
        return f"Waiting for {need}"

    def close(self) -> None:
        self.is_closed = True
        self._cluster.ask_for(self._sizing, 0)
