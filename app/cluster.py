"""The cluster that a command works on: one that it joins, or else a private one."""

import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import app
import trainers
from app import growth, private_ray
from app.cards import take_cards
from app.chatter import Chatter
from app.sizing import Node, Sizing, fit
from app.terminal import Terminal
from trainers.config import Resources
from trainers.errors import InputError
from trainers.gpus import Gpu

SETTLE_SECONDS = 3  # Ray's count of free resources lags behind workers that come and go.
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
        self._cards: list[Gpu] | None = None
        self._connected = False
        self._request: tuple[int, Any] = (0, None)  # workers, and the placement group that asks

    @classmethod
    def from_within(cls, terminal: Terminal) -> Self:
        """For code that Ray itself is running."""
        cluster = cls("auto", terminal)
        cluster._connected = True
        return cluster

    def __enter__(self) -> Self:
        os.environ.update(_ENVIRONMENT)
        if self.is_private:
            private_ray.set_environment()
        self.chatter = self._stack.enter_context(Chatter())
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def fit(self, resources: Resources) -> Sizing:
        return fit(resources, self.capacity(resources))

    def capacity(self, resources: Resources) -> list[Node]:
        """The most nodes that there can be. A private cluster takes its cards at the first call."""
        if not self.is_private:
            if isinstance(resources.gpus, list):
                raise InputError(
                    "Card numbers mean nothing on a joined cluster. Leave out --gpus, and choose "
                    "with --accelerator-type and --workers."
                )
            return self._possible_nodes()
        if resources.accelerator_type:
            raise InputError("--accelerator-type is for joined clusters. Choose cards with --gpus.")
        if self._cards is None:
            self._cards = take_cards(resources, self._stack, self._terminal.warn)
        return [{"CPU": private_ray.usable_cpus(self._fewest_cpus), "GPU": len(self._cards)}]

    @property
    def can_grow(self) -> bool:
        return bool(self._autoscaled)

    def connect(self) -> None:
        if self._connected:
            return
        on_sigterm = signal.getsignal(signal.SIGTERM)
        with self._terminal.progress("Starting Ray" if self.is_private else "Joining Ray"):
            if self.is_private:
                cpus = private_ray.usable_cpus(self._fewest_cpus)
                uuids = [card.uuid for card in self._cards or []]
                self._stack.enter_context(private_ray.private_ray(cpus, uuids))
            else:
                self._join(str(self.address))
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The driver imports TensorFlow, but needs no GPU.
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

    def ask_for(self, sizing: Sizing, workers: int, running: int = 0) -> None:
        """Have the autoscaler make room for so many more workers. 0 withdraws the request.

        A pending placement group is the request. It is dropped once met, to hold nothing.
        """
        import ray.util

        if workers and self.can_grow:  # A request that can never be met in full starts no node.
            workers = min(workers, sizing.room(self._possible_nodes()) - running)
        asked, group = self._request
        if group and (asked != workers or group.wait(0.01)):
            ray.util.remove_placement_group(group)
            self._request = (0, None)
        elif workers > 0 and not group and self.can_grow:
            self._request = (workers, ray.util.placement_group([sizing.bundle] * workers))

    def await_room(self, sizing: Sizing, timeout: float) -> int:
        """The room, once the autoscaler has had its chance to make enough."""
        patience = timeout if self.can_grow else SETTLE_SECONDS
        deadline = time.monotonic() + patience
        with self._terminal.progress("Waiting") as update:
            while (room := self.room(sizing)) < sizing.fewest and time.monotonic() < deadline:
                self.ask_for(sizing, sizing.fewest)
                update(f"for {sizing.describe(sizing.fewest)}", None)
                time.sleep(0.5)
        self.ask_for(sizing, 0)
        return room

    def on_every_node(self, function: Callable[..., Any], *arguments: Any) -> list[tuple[str, Any]]:
        """Each node's host name, and what the function returned there."""
        nodes = self.nodes()
        import ray

        from trainers.ray_train import on_node

        results = ray.get([on_node(node["NodeID"], function, *arguments) for node in nodes])
        return [(n["NodeManagerHostname"], each) for n, each in zip(nodes, results, strict=True)]

    @cached_property
    def _autoscaled(self) -> list[Node]:
        if self.is_private:
            return []
        self.connect()
        import ray

        return growth.possible_workers(ray.get_runtime_context().gcs_address)

    def _possible_nodes(self) -> list[Node]:
        up = [node["Resources"] for node in self.nodes()]
        heads = [node for node in up if "node:__internal_head__" in node]
        return heads + self._autoscaled if self.can_grow else up

    def _join(self, address: str) -> None:
        import ray

        _check_reachable(address)
        # A job has brought its code along. Any other driver sends its own.
        code = {} if in_job() else {"py_modules": [str(folder) for folder in own_packages()]}
        variables = _ENVIRONMENT | {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1"}
        if address != "auto":  # Else Ray Train's helpers may ask another Ray on their machine.
            variables["RAY_ADDRESS"] = address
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


def own_packages() -> list[Path]:
    return [Path(package.__path__[0]) for package in (app, trainers)]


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
            "the cluster. From elsewhere, give its Jobs API, as in http://127.0.0.1:8265."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error}). Check --address and RAY_ADDRESS, or "
            "leave both out to use this machine."
        ) from error
