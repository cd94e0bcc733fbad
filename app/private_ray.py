"""A Ray cluster for one command: on loopback, behind a token, and gone when the command ends."""

import contextlib
import os
import secrets
import shutil
import signal
import site
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

import trainers

# Ray reads these when it is imported.
ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # The node's address is loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",  # Ray reports even that they are off.
    "RAY_AUTH_MODE": "token",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # A task that asks for no GPU sees none.
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",  # Agents die with a killed node.
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    # Workers reuse their large buffers, instead of faulting fresh pages in for each block or step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
OBJECT_STORE_BYTES_PER_CPU = 48 << 20  # It only ever holds chunks on their way to the driver.


def usable_cpus(fewest: int = 1) -> int:
    from ray._private.utils import get_num_cpus  # It knows about containers' limits.

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1 << 16
    return max(fewest, min(get_num_cpus(override_docker_cpu_warning=True), allowed))


def set_environment() -> None:
    """Call this before anything imports Ray."""
    os.environ.update(ENVIRONMENT, RAY_AUTH_TOKEN=secrets.token_hex(32))
    os.environ.pop("RAY_AUTH_TOKEN_PATH", None)


@contextlib.contextmanager
def private_ray(cpus: int, gpu_uuids: Sequence[str], api_port: int | None = None) -> Iterator[None]:
    """With `api_port` it also serves the Jobs API and Ray's dashboard."""
    import ray

    short = len(tempfile.gettempdir()) < 20  # Ray's sockets live here, and their paths are limited.
    folder = tempfile.mkdtemp(prefix="sketchray-", dir=None if short else "/tmp")
    try:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_uuids)
        # Workers import from the driver's current folder first, where a user's own `trainers`
        # folder would hide ours.
        parts = discreet_api_server(Path(folder)) if api_port else only_what_we_need()
        with contextlib.chdir(Path(trainers.__file__).parents[1]), parts:
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=len(gpu_uuids),
                object_store_memory=min(max(cpus, 2), 64) * OBJECT_STORE_BYTES_PER_CPU,
                include_dashboard=bool(api_port),
                dashboard_port=api_port,
                _temp_dir=folder,
                _system_config={"enable_metrics_collection": False},
            )
        if api_port:  # Without this file, a job may join any other Ray on the machine.
            Path(folder, "ray_current_cluster").write_text(ray.get_runtime_context().gcs_address)
        yield
    finally:
        with _uninterrupted():
            processes = psutil.Process().children(recursive=True)
            ray.shutdown()
            _end(processes)
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def only_what_we_need() -> Iterator[None]:
    """Leave out parts of Ray that no option of `ray.init` turns off."""
    with (
        # Even with `include_dashboard=False` this starts, and asks cloud metadata addresses who
        # hosts it.
        patch("ray._private.node.Node.start_api_server"),
        # There is nothing to autoscale.
        patch("ray._private.node.Node.start_monitor"),
        # The node's agent then runs as it does in a minimal install: no web server, no metrics.
        patch("ray._private.utils.get_dashboard_dependency_error", ImportError),
    ):
        yield


@contextlib.contextmanager
def discreet_api_server(folder: Path) -> Iterator[None]:
    """Start Ray's API server so that it asks nothing of the outside.

    It looks up cloud metadata unless its home folder has a cluster file. Jobs need the real home
    for their credentials, so only that one process gets another.
    """
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    start, settle = Node.start_api_server, RayParams.__init__
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    user_base = site.getuserbase()  # Packages installed with --user follow the home folder.

    def start_elsewhere(node: Node, **options: Any) -> None:
        with patch.dict(os.environ, HOME=str(folder), PYTHONUSERBASE=user_base):
            start(node, **options)

    def any_agent_port(parameters: RayParams, **options: Any) -> None:
        settle(parameters, **options | {"dashboard_agent_listen_port": 0})

    with (
        patch.object(Node, "start_api_server", start_elsewhere),
        patch.object(RayParams, "__init__", any_agent_port),  # Another Ray may have the usual one.
        patch.object(Node, "start_monitor"),
    ):
        yield


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    before = {s: signal.signal(s, signal.SIG_IGN) for s in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _end(processes: list[psutil.Process]) -> None:
    """Workers and agents would notice within seconds that Ray has gone. Don't leave it to them."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                with contextlib.suppress(psutil.TimeoutExpired):
                    process.wait(0.02)
