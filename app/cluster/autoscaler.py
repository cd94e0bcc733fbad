"""What an autoscaling cluster can grow to. Ray has no call for this, so it comes from its file."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from trainers.errors import InputError

from ..config.build import parse_yaml
from .sizing import Node

VARIABLE = "SKETCHRAY_AUTOSCALING"


def possible_workers(gcs_address: str) -> list[Node]:
    """Every node that the autoscaler may have up besides the head, or none if it is unknown."""
    if text := os.environ.get(VARIABLE):
        return worker_nodes(parse_yaml(text, VARIABLE), VARIABLE)
    if file := _autoscaler_file(gcs_address.rpartition(":")[2]):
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


def _autoscaler_file(gcs_port: str) -> Path | None:
    """Found only on the head, which is where jobs run."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            flags = dict(part.partition("=")[::2] for part in process.cmdline())
            file, address = flags.get("--autoscaling-config"), flags.get("--gcs-address", "")
            if file and address.endswith(f":{gcs_port}"):
                return Path(process.cwd()) / Path(file).expanduser()
    return None
