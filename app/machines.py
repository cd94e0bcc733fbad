"""What the nodes have, and whether a long run would work on them."""

import uuid
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from app.cards import RESERVED, is_reserved, why_unfit
from app.cluster import Cluster
from app.sharing import storage_faults
from app.sizing import counted
from app.terminal import Terminal
from trainers import probes
from trainers.config import Config, Recovery, Resources
from trainers.errors import SketchrayError
from trainers.runs.records import Plan
from trainers.storage import Location


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def list_nodes(cluster: Cluster) -> list[dict[str, Any]]:
    """Each node's GPUs, or why it has none. For this machine alone, Ray isn't needed."""
    if cluster.is_private:
        found = [probes.describe_node()]
    else:
        found = [node for _, node in cluster.on_every_node(probes.describe_node)]

    def note(gpu: Any, among: list[Any]) -> str | None:
        if not cluster.is_private:  # There Ray hands out the cards.
            return None
        return RESERVED if is_reserved(gpu) else why_unfit(gpu, among)

    return [
        node | {"gpus": [asdict(gpu) | {"note": note(gpu, node["gpus"])} for gpu in node["gpus"]]}
        for node in found
    ]


def diagnose(
    resources: Resources, storage: Location, cluster: Cluster, terminal: Terminal
) -> list[Check]:
    sizing = cluster.fit(resources)
    if resources.workers is None and sizing.most == 1 and not sizing.gpus and sizing.cpus >= 2:
        sizing = replace(sizing, fewest=2, most=2, cpus=sizing.cpus // 2)  # to try an all-reduce
    scratch = storage / f".doctor-{uuid.uuid4().hex[:8]}"
    try:
        checks = _check_storage(storage, cluster)
        workers = min(sizing.most, cluster.await_room(sizing, Recovery().queue_timeout))
        if workers < sizing.fewest:
            need = sizing.describe(sizing.fewest)
            return [*checks, Check("workers", False, f"there is no room for {need} just now")]
        if not all(check.ok for check in checks):
            return [*checks, Check("workers", False, "not tried, since they need the storage")]
        plan = sizing.plan(workers, Config())
        with terminal.progress("Trying the workers"):
            return checks + _check_workers(resources, plan, scratch, sizing.describe(workers))
    finally:
        if scratch.exists():
            scratch.delete()


def _check_storage(storage: Location, cluster: Cluster) -> list[Check]:
    cluster.connect()
    try:
        faults = storage_faults(cluster, storage)
    except SketchrayError as error:
        return [Check("storage", False, str(error))]
    return [Check("storage", not why, f"{host} {why or 'can write to it'}") for host, why in faults]


def _check_workers(
    resources: Resources, plan: Plan, scratch: Location, described: str
) -> list[Check]:
    from ray.train import TrainingFailedError

    from trainers.ray_train import run_on_workers

    probe = partial(probes.try_all_reduce, resources, plan)
    try:
        found = run_on_workers(probe, plan, scratch / "ray", resources.accelerator_type)
    except TrainingFailedError as error:
        causes = list(getattr(error, "worker_failures", {}).values()) or [error]
        return [Check("workers", False, " ".join(str(causes[0]).split())[:600])]
    verdict = "the right sum" if found["right"] else "A WRONG SUM"
    speed = f", at {found['megabytes_per_s']:,.0f} MB/s" if found["replicas"] > 1 else ""
    return [
        Check("workers", True, f"{described}; TensorFlow sees {counted(found['gpus'], 'GPU')}"),
        Check(
            "all-reduce",
            found["right"],
            f"{found['kind']} over {counted(found['replicas'], 'replica')} gives {verdict}{speed}",
        ),
    ]
