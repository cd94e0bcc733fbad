"""A Ray cluster for one command: on loopback, behind a token, and gone when the command ends."""

import contextlib
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator, Sequence

import psutil

from trainers import scratch

from ..console.signals import kill_all, noting_signals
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
    "NCCL_SOCKET_IFNAME": "=lo",
    "NCCL_NET": "Socket",  # Cloud images name plug-ins for networks that one machine doesn't use.
}
SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    "gcs_rpc_server_reconnect_timeout_s": 15,  # Nothing here would bring a dead GCS back.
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
    unproxied = [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1,localhost"]
    os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, unproxied))))


@contextlib.contextmanager
def private_ray(cpus: int, gpu_uuids: Sequence[str], api_port: int | None = None) -> Iterator[None]:
    """With `api_port` it also serves the Jobs API and Ray's dashboard."""
    set_environment()
    import ray

    short = len(tempfile.gettempdir()) < 16  # Ray's sockets live here, and their paths are limited.
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch.folder("ray", None if short else "/tmp"))
        stack.callback(_shut_down)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_uuids)
        # Workers import from the driver's current folder first, where a user's own `trainers`
        # folder would hide ours.
        parts = ray_compat.services(folder if api_port else None)
        with contextlib.chdir(own_code.ROOT), parts:
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=len(gpu_uuids),
                object_store_memory=min(max(cpus, 2), 64) * OBJECT_STORE_BYTES_PER_CPU,
                include_dashboard=bool(api_port),
                dashboard_port=api_port,
                _temp_dir=str(folder),
                _system_config=SYSTEM_CONFIG,
            )
        if api_port:
            ray_compat.keep_jobs_on_this_head(folder)
        yield


def _shut_down() -> None:
    import ray

    with noting_signals([]):
        processes = psutil.Process().children(recursive=True)
        ray.shutdown()
        kill_all(processes)  # Workers and agents would take seconds to notice that Ray has gone.
