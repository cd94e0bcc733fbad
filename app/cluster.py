"""The cluster that a command works on: one that it joins, or else a private one."""

import os
import signal
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import trainers
from app import private_ray
from app.cards import take_cards
from app.chatter import Chatter
from app.sizing import Node, Sizing, fit
from app.terminal import Terminal
from trainers.config import Resources
from trainers.errors import InputError
from trainers.gpus import Gpu

# For this process and for workers.
_ENVIRONMENT = {
    "KERAS_BACKEND": "tensorflow",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_DEDUP_LOGS": "0",
}


class Cluster:
    """Ray starts at the first `connect`, so that bad input is refused before that wait."""

    def __init__(self, address: str | None, terminal: Terminal, fewest_cpus: int = 1) -> None:
        self.address = address or os.environ.get("RAY_ADDRESS") or ("auto" if in_job() else None)
        self.is_private = self.address in (None, "local")
        self._terminal, self._fewest_cpus = terminal, fewest_cpus
        self._stack = ExitStack()
        self._cards: list[Gpu] = []
        self._connected = False

    def __enter__(self) -> Self:
        os.environ.update(_ENVIRONMENT)
        if self.is_private:
            private_ray.set_environment()
        self.chatter = self._stack.enter_context(Chatter())
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def fit(self, resources: Resources) -> Sizing:
        """Size the workers. A private cluster takes its cards here, so do this before `connect`."""
        if not self.is_private:
            if isinstance(resources.gpus, list):
                raise InputError(
                    "Card numbers mean nothing on a joined cluster. Leave out --gpus, and choose "
                    "with --accelerator-type and --workers."
                )
            return fit(resources, self._possible_nodes())
        if resources.accelerator_type:
            raise InputError("--accelerator-type is for joined clusters. Choose cards with --gpus.")
        self._cards = take_cards(resources, self._stack, self._terminal.warn)
        return fit(resources, [{"CPU": self._cpus(), "GPU": len(self._cards)}])

    def connect(self) -> None:
        if self._connected:
            return
        on_sigterm = signal.getsignal(signal.SIGTERM)
        with self._terminal.progress("Starting Ray" if self.is_private else "Joining Ray"):
            if self.is_private:
                uuids = [card.uuid for card in self._cards]
                self._stack.enter_context(private_ray.private_ray(self._cpus(), uuids))
            else:
                self._join(str(self.address))
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put in its own.
        self._connected = True

    def nodes(self) -> list[dict[str, Any]]:
        """Ray's records of the nodes that are up."""
        import ray

        self.connect()
        return [node for node in ray.nodes() if node["Alive"]]

    def draining(self) -> set[str]:
        """The nodes that have had notice to go."""
        from ray._private.state import state

        return set(state.get_draining_nodes())

    def room(self, sizing: Sizing) -> int:
        """How many more workers could start now."""
        from ray._private.state import available_resources_per_node

        staying = {node["NodeID"] for node in self.nodes()} - self.draining()
        return sizing.room([n for id, n in available_resources_per_node().items() if id in staying])

    def _cpus(self) -> int:
        from ray._private.utils import get_num_cpus  # It knows about containers' limits.

        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1 << 16
        return max(self._fewest_cpus, min(get_num_cpus(override_docker_cpu_warning=True), allowed))

    def _possible_nodes(self) -> list[Node]:
        return [node["Resources"] for node in self.nodes()]

    def _join(self, address: str) -> None:
        import ray

        _check_reachable(address)
        # A job has brought its code along. Any other driver sends its own.
        code = {} if in_job() else {"py_modules": [str(Path(trainers.__file__).parent)]}
        variables = _ENVIRONMENT | {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1"}
        try:
            ray.init(address, runtime_env={"env_vars": variables, **code})
        except ray.exceptions.AuthenticationError as error:
            raise InputError(
                f"The cluster at {address} needs its token. Set RAY_AUTH_MODE=token, and "
                "RAY_AUTH_TOKEN to the cluster's token."
            ) from error
        except (ConnectionError, RuntimeError) as error:
            raise InputError(f"Can't join the cluster at {address}: {error}") from error
        self._stack.callback(ray.shutdown)


def in_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def _check_reachable(address: str) -> None:
    """Ray itself would try for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdigit():
        raise InputError(
            f"Can't join {address}. Give the head's HOST:PORT (usually port 6379), on a machine of "
            "the cluster. From elsewhere, run the command through `ray job submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error}). Check --address and RAY_ADDRESS, or "
            "leave both out to use this machine."
        ) from error
