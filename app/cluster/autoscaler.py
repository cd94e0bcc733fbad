"""What an autoscaling cluster can grow to, and why it doesn't.

Ray has no call for the first, and its status leaves out the second. So they come from the
autoscaler's file and its log, on the head.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from trainers.errors import InputError, one_line

from ..config.build import parse_yaml
from .sizing import Node

VARIABLE = "SKETCHRAY_AUTOSCALING"
# Ray Data asks for more nodes once half of any resource is in use, although our pools of actors
# have a fixed size. It reads these thresholds when it is imported.
NO_SCALING_BY_RAY_DATA = {
    f"RAY_DATA_DEFAULT_CLUSTER_SCALING_UP_{resource}_UTIL_THRESHOLD": "1e9"
    for resource in ("CPU", "GPU", "MEMORY", "OBJECT_STORE_MEMORY")
}

# Lines of monitor.log, as Ray's second autoscaler and its first one write them.
_LAUNCH_FAILED = re.compile(r"Failed to launch \d+ node.*?: (?P<cause>.+)")
_LAUNCHED = re.compile(r"Launched \d+ nodes of type")
_SETUP_FAILED = re.compile(
    r"->RAY_INSTALL_FAILED .*cloud_instance_id=(?P<node>[^,]*)"
    r"|Terminating the node with id (?P<node_in_v1>\S+) .*\(launch failed\)"
)
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_RAYS_OWN_LINE = re.compile(r"^\d{4}-\d\d-\d\d \d\d:.*", re.MULTILINE)
_SSH_NOISE = re.compile(r"^((Shared c|C)onnection to |Warning: Permanently).*", re.MULTILINE)
OUTPUT_LINES = 6  # how many of a failed set-up's last lines to quote


def possible_workers(gcs_address: str) -> list[Node]:
    """Return every node that the autoscaler may have up besides the head, or [] if unknown."""
    if text := os.environ.get(VARIABLE):
        return worker_nodes(parse_yaml(text, VARIABLE), VARIABLE)
    if file := _path_in_flag("--autoscaling-config", gcs_address):
        return worker_nodes(parse_yaml(file.read_bytes(), str(file)), str(file))
    return []


def worker_nodes(cluster_file: Any, origin: str) -> list[Node]:
    """Return each possible worker's resources. Within `max_workers`, more GPUs come first."""
    try:
        limit = cluster_file.get("max_workers")
        nodes = [
            {name: float(amount) for name, amount in kind.get("resources", {}).items()}
            for name, kind in cluster_file["available_node_types"].items()
            if name != cluster_file.get("head_node_type")
            for _ in range(kind.get("max_workers", limit or 0))
        ]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{origin} must have `available_node_types`, each with `resources` and `max_workers`."
        ) from error
    return sorted(nodes, key=lambda node: -node.get("GPU", 0))[:limit]


class AutoscalerLog:
    """Why nodes don't come, by what has happened since this was made, or `from_the_start`."""

    def __init__(self, gcs_address: str, from_the_start: bool = False) -> None:
        folder = _path_in_flag("--logs-dir", gcs_address)
        self._log = folder / "monitor.log" if folder else None
        self._offset = 0
        if self._log and self._log.exists() and not from_the_start:
            self._offset = self._log.stat().st_size
        self._refusal: str | None = None
        self._setup_failure: str | None = None

    def refusal(self) -> str | None:
        """Return the cloud's reason for refusing a node, or None once a launch has worked again."""
        self._read_new_lines()
        return self._refusal

    def setup_failure(self) -> str | None:
        """Describe the first node that Ray gave up setting up, if there is one.

        Ray replaces such a node for as long as it is asked for one, and each replacement bills.
        """
        self._read_new_lines()
        return self._setup_failure

    def _read_new_lines(self) -> None:
        if not (self._log and self._log.exists()):
            return
        with self._log.open("rb") as log:
            was_rotated = self._log.stat().st_size < self._offset
            log.seek(0 if was_rotated else self._offset)
            lines = log.read().decode(errors="replace").splitlines()
            self._offset = log.tell()
        for line in lines:
            if found := _LAUNCH_FAILED.search(line):
                self._refusal = one_line(found["cause"])
            elif _LAUNCHED.search(line):
                self._refusal = None
            elif (found := _SETUP_FAILED.search(line)) and not self._setup_failure:
                node = found["node"] or found["node_in_v1"]
                self._setup_failure = _describe_setup_failure(node, self._log.parent)


def _describe_setup_failure(node: str, logs: Path) -> str:
    """Quote the last command's output, which is among the autoscaler's own."""
    output = logs / "monitor.out"
    text = output.read_text(errors="replace") if output.exists() else ""
    # Ray's own traceback follows its last change of the node's status.
    text = _COLOURS.sub("", text).rsplit("New status: update-failed", 1)[0]
    outputs = [_SSH_NOISE.sub("", each).strip() for each in _RAYS_OWN_LINE.split(text)]
    last_output = next(filter(None, reversed(outputs)), "")
    quoted = " ".join(last_output.splitlines()[-OUTPUT_LINES:])[-600:]
    ending = f" Its output ends: {one_line(quoted, 600)}" if quoted else ""
    return f"The set-up of the node {node} failed.{ending} See {logs}/monitor.* on the head."


def _path_in_flag(flag: str, gcs_address: str) -> Path | None:
    """Return a path that the autoscaler was started with. Only the head, where jobs run, has it."""
    port = gcs_address.rpartition(":")[2]
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            flags = dict(part.partition("=")[::2] for part in process.cmdline())
            is_ours = flags.get("--gcs-address", "").endswith(f":{port}")
            if is_ours and "--autoscaling-config" in flags and flag in flags:
                return Path(process.cwd()) / Path(flags[flag]).expanduser()
    return None
