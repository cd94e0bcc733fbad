"""A Ray cluster for one command: on loopback, behind a token, and gone when the command ends."""

import contextlib
import os
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from . import own_code, ray_compat

# Ray reads these when it is imported.
ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # The node's address is loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",  # Ray reports even that they are off.
    "RAY_AUTH_MODE": "token",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # A task that asks for no GPU sees none.
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",  # Agents die with a killed node.
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
}
OBJECT_STORE_BYTES_PER_CPU = 48 << 20  # It only ever holds chunks on their way to the driver.


def usable_cpus(fewest: int = 1) -> int:
    from joblib import cpu_count  # It knows about affinity and containers' limits.

    return max(fewest, cpu_count())


def set_environment() -> None:
    if "ray" in sys.modules:
        raise RuntimeError(
            "Ray was imported before the private cluster's environment was set, so the cluster "
            "would listen on the network and need no token. Import Ray after `Cluster.connect`."
        )
    os.environ.update(ENVIRONMENT, RAY_AUTH_TOKEN=secrets.token_hex(32))
    os.environ.pop("RAY_AUTH_TOKEN_PATH", None)


@contextlib.contextmanager
def private_ray(cpus: int, gpu_uuids: Sequence[str], api_port: int | None = None) -> Iterator[None]:
    """With `api_port` it also serves the Jobs API and Ray's dashboard."""
    set_environment()
    import ray

    short = len(tempfile.gettempdir()) < 20  # Ray's sockets live here, and their paths are limited.
    folder = tempfile.mkdtemp(prefix="sketchray-", dir=None if short else "/tmp")
    try:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_uuids)
        # Workers import from the driver's current folder first, where a user's own `trainers`
        # folder would hide ours.
        parts = ray_compat.services(Path(folder) if api_port else None)
        with contextlib.chdir(own_code.ROOT), parts:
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
        if api_port:
            ray_compat.keep_jobs_on_this_head(Path(folder))
        yield
    finally:
        with _uninterrupted():
            processes = psutil.Process().children(recursive=True)
            ray.shutdown()
            _end(processes)
            shutil.rmtree(folder, ignore_errors=True)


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
