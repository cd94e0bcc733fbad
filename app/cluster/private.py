"""A private cluster's processes: Ray, and the fork server that its workers come from."""

from contextlib import ExitStack, suppress
from typing import Self

import psutil

from trainers.errors import Code, SketchrayError

from ..console.capture import Capture
from ..console.signals import kill_all
from . import local


class OtherGpus(SketchrayError):
    """A process can start Ray only once, so other GPUs take a new process."""

    code: Code = "other_gpus"


class PrivateRay:
    """Starts its processes when they are first needed, and ends them when its block ends.

    One may serve several `Cluster`s in turn. It holds no GPU itself: the locks are a `Cluster`'s,
    and the memory is its workers'.
    """

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._is_warm = False
        self._gpus: list[str] | None = None  # their UUIDs, once Ray is up

    def __enter__(self) -> Self:
        # Ray's processes write to the standard streams that they were started with.
        self.capture = self._stack.enter_context(Capture())
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def is_up(self) -> bool:
        return self._gpus is not None

    def warm_up(self) -> None:
        """Begin to import what workers will need."""
        if not self._is_warm:
            self._is_warm = True
            self._stack.enter_context(local.warm_workers())

    def check_gpus(self, uuids: list[str]) -> None:
        """Raise OtherGpus if Ray is up, and would hand out any but these."""
        if self.is_up and uuids != self._gpus:
            raise OtherGpus("The cluster that is up has other GPUs than this request.")

    def start(self, cpus: int, uuids: list[str]) -> None:
        self.warm_up()
        self._stack.enter_context(local.private_ray(cpus, uuids))
        self._gpus = uuids

    def end_workers(self) -> None:
        """Return once no worker is left. Until its process has gone, its GPU reads as busy."""
        workers = []
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if process.name().startswith("ray::RayTrainW"):  # Linux cuts a name short.
                    workers.append(process)
        kill_all(workers)
