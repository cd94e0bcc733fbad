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
_LAUNCH = re.compile(r"Failed to launch \d+ node.*?: (?P<cause>.+)|Launched \d+ nodes of type")


def possible_workers(gcs_address: str) -> list[Node]:
    """Every node that the autoscaler may have up besides the head, or none if it is unknown."""
    if text := os.environ.get(VARIABLE):
        return worker_nodes(parse_yaml(text, VARIABLE), VARIABLE)
    if file := _path_in_flag("--autoscaling-config", gcs_address):
        return worker_nodes(parse_yaml(file.read_bytes(), str(file)), str(file))
    return []


def worker_nodes(cluster_file: Any, origin: str) -> list[Node]:
    """Where `max_workers` doesn't leave room for all, those with the most GPUs come first."""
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


class LaunchFailures:
    """What the cloud has said to the autoscaler since this was made."""

    def __init__(self, gcs_address: str) -> None:
        folder = _path_in_flag("--logs-dir", gcs_address)
        self._log = folder and folder / "monitor.log"
        self._seen = self._log.stat().st_size if self._log and self._log.exists() else 0
        self._latest: str | None = None

    def latest(self) -> str | None:
        """None once a launch has worked again."""
        if self._log and self._log.exists():
            with self._log.open("rb") as log:
                log.seek(min(self._seen, self._log.stat().st_size))  # It may have been rotated.
                for line in log:
                    if found := _LAUNCH.search(line.decode(errors="replace")):
                        self._latest = found["cause"] and one_line(found["cause"])
                self._seen = log.tell()
        return self._latest


def _path_in_flag(flag: str, gcs_address: str) -> Path | None:
    """Of the autoscaler's process. It is found only on the head, which is where jobs run."""
    port = gcs_address.rpartition(":")[2]
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            flags = dict(part.partition("=")[::2] for part in process.cmdline())
            is_ours = flags.get("--gcs-address", "").endswith(f":{port}")
            if is_ours and "--autoscaling-config" in flags and flag in flags:
                return Path(process.cwd()) / Path(flags[flag]).expanduser()
    return None
