"""Check a cluster file without a cloud: by Ray's own schema, and for the traps that it misses."""

import json
import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from trainers.errors import InputError
from trainers.storage import Location

from . import ray_compat
from .autoscaler import VARIABLE

PROBLEM, WARNING = "problem", "warning"
Findings = Iterator[tuple[str, str]]
COMMANDS = (
    *("setup_commands", "head_setup_commands"),
    *("head_start_ray_commands", "worker_start_ray_commands"),
)
GCP_IMAGE, GKE_LIBRARIES = "common-cu129-ubuntu-2204-nvidia-580", "/usr/local/nvidia/lib64"
PLACEHOLDER = r"CHANGE-ME|YOUR-[A-Z]+"


def check_file(file: str) -> tuple[list[str], list[str]]:
    """The problems, and the warnings."""
    if not Location.of(file).is_file():
        raise InputError(f"The cluster file {file} doesn't exist. Check the path.")
    try:  # as Ray reads it
        documents = [each for each in yaml.safe_load_all(Location.of(file).read()) if each]
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
    if not documents or not all(isinstance(each, dict) for each in documents):
        raise InputError(f"{file} must hold `key: value` lines. cluster.yaml is an example.")
    kuberay = next((each for each in documents if each.get("kind") == "RayCluster"), None)
    try:
        found = list(_kuberay(kuberay, documents) if kuberay else _launcher(documents[0]))
    except (AttributeError, KeyError, TypeError) as error:
        found = [(PROBLEM, f"The file lacks a key, or has one of the wrong kind: {error}.")]
    found += _anywhere(json.dumps(documents, default=str))
    problems, warnings = ([text for k, text in found if k == kind] for kind in (PROBLEM, WARNING))
    return problems, warnings


def _anywhere(text: str) -> Findings:
    ours = version("ray")
    pinned = re.findall(
        r'(?:\bray(?:\[[\w,]*\])?==|rayproject/ray:|"rayVersion": ")(\d[\d.]*)', text
    )
    if others := sorted(set(pinned) - {ours}):
        yield PROBLEM, f"It installs Ray {others[0]}, and this Sketchray has {ours}. Match them."
    elif not pinned:
        yield PROBLEM, f"It pins no version of Ray. Install ray=={ours}, as this Sketchray has."
    if "rayproject/ray-ml" in text:
        yield PROBLEM, "The ray-ml images ended at Ray 2.49. Use rayproject/ray."
    if not re.search(r"SKETCHRAY_STORAGE\W+(value\W+)?(gs|s3)://", text):
        yield WARNING, "It sets SKETCHRAY_STORAGE to no bucket, so every command needs --storage."
    if blanks := sorted(set(re.findall(PLACEHOLDER, text))):
        yield WARNING, f"Fill in each {' and '.join(blanks)} before you use it."
    if loose := re.search(r"--python[= ](3\.\d+)(?![.\d])", text):
        yield PROBLEM, f"Ray needs one patch of Python on all nodes. Pin it, as in {loose[1]}.11."


def _launcher(config: dict[str, Any]) -> Findings:
    import jsonschema

    try:
        ray_compat.validate_cluster_file(config)
    except jsonschema.ValidationError as error:
        place = ".".join(map(str, error.absolute_path)) or "the top level"
        yield PROBLEM, f"Ray's schema refuses {place}: {error.message[:300]}."
        return
    except (ValueError, NotImplementedError, AssertionError) as error:
        yield PROBLEM, f"Ray refuses it: {error}"
        return

    for key in (*COMMANDS, "available_node_types"):
        if key not in config:
            yield (
                PROBLEM,
                f"It has no {key}, so it inherits Ray's defaults, among them a wheel for Python "
                "3.7 and a dashboard on 0.0.0.0. Set it.",
            )
    start = " ".join(config.get("head_start_ray_commands", []))
    host = re.search(r"--dashboard-host[= ]\s*(\S+)", start)
    if host and host[1] not in ("127.0.0.1", "localhost"):
        yield PROBLEM, f"The dashboard, which runs any code, listens on {host[1]}. Use 127.0.0.1."
    if start and "--autoscaling-config" not in start:
        yield PROBLEM, "The head starts without --autoscaling-config, so no worker ever will."
    if config.get("auth_mode", "token" if "RAY_AUTH_MODE=token" in start else None) != "token":
        yield PROBLEM, "It may take jobs from anyone who reaches it. Set `auth_mode: token`."
    yield from _mounts(config)
    yield from {"gcp": _gcp, "aws": _aws}.get(config["provider"]["type"], lambda _: ())(config)
    for name, kind in config.get("available_node_types", {}).items():
        is_head = name == config.get("head_node_type")
        for level, text in _node_type(config, kind, is_head):
            yield level, f"The node type {name} {text}"


def _mounts(config: dict[str, Any]) -> Findings:
    for source in config.get("file_mounts", {}).values():
        folder = Path(source).expanduser()
        if source in (".", "./") or folder == Path.home() or (folder / ".git").exists():
            yield (
                PROBLEM,
                f"It sends all of {source}, with any data and secrets in it, to each node. Send "
                "only the package, as `sketchray cluster init` does.",
            )
        elif not folder.exists():
            yield WARNING, f"It sends {source}, which isn't here. `cluster init` packs Sketchray."


def _gcp(config: dict[str, Any]) -> Findings:
    kinds = config.get("available_node_types", {})
    text = json.dumps(kinds, default=str)
    if old := re.search(r"common-cu1(1\d|2[0-8])[\w-]*", text):
        yield PROBLEM, f"The image family {old[0]} is out of support. Use {GCP_IMAGE}."
    for key in ("head_start_ray_commands", "worker_start_ray_commands"):
        setting_up = " ".join([*config.get("setup_commands", []), *config.get(key, [])])
        unset = {
            name for names in re.findall(r"unset ([\w ]+)", setting_up) for name in names.split()
        }
        if "deeplearning-platform" in text and not unset >= {"NCCL_NET", "LD_LIBRARY_PATH"}:
            yield (
                PROBLEM,
                f"The image's login shell breaks NCCL. In {key}, put `unset NCCL_NET "
                "LD_LIBRARY_PATH;` before `ray start`.",
            )
    for name, kind in kinds.items():
        node = kind["node_config"]
        disks = (disk.get("initializeParams", {}).get("diskType") for disk in node.get("disks", []))
        if str(node.get("machineType")).startswith("g2-") and any(
            not disk or disk.endswith("pd-standard") for disk in disks
        ):
            yield PROBLEM, f"The node type {name} is a G2. Give it the diskType pd-balanced."
        scheduling = str(node.get("scheduling"))
        if "SPOT" in scheduling and "preemptionNoticeDuration" not in scheduling:
            yield (
                WARNING,
                f"The node type {name} gets at most 30 s to save. Ask for "
                "`preemptionNoticeDuration: {seconds: 120}`.",
            )


def _aws(config: dict[str, Any]) -> Findings:
    with_a_role = {
        name
        for name, kind in config.get("available_node_types", {}).items()
        if kind["node_config"].get("IamInstanceProfile")
    }
    if with_a_role and config.get("head_node_type") not in with_a_role:
        yield (
            PROBLEM,
            "The head gets Ray's own role, which lacks iam:PassRole, so no worker will start. "
            "Give it an IamInstanceProfile that has it.",
        )


def _node_type(config: dict[str, Any], kind: dict[str, Any], is_head: bool) -> Findings:
    node, cloud = kind["node_config"], config["provider"]["type"]
    scheduling = node.get("scheduling") or {}
    if isinstance(scheduling, list):  # Ray's examples write it so.
        scheduling = {key: value for part in scheduling for key, value in part.items()}
    spot = (
        scheduling.get("preemptible")
        or scheduling.get("provisioningModel") == "SPOT"
        or node.get("InstanceMarketOptions", {}).get("MarketType") == "spot"
    )
    if is_head:
        if spot:
            yield PROBLEM, "is the head, and the cluster dies with it. Don't make it a spot node."
        return
    identity = {"gcp": "serviceAccounts", "aws": "IamInstanceProfile"}.get(cloud)
    if identity and not node.get(identity):
        yield PROBLEM, f"has no {identity}, so its workers can't reach the bucket. Add one."
    if not kind.get("resources", {}).get("CPU"):
        yield PROBLEM, "declares no CPU in `resources`, by which runs are sized. Declare it."
    cards = sum(each.get("acceleratorCount", 0) for each in node.get("guestAccelerators", []))
    if cards and cards != kind.get("resources", {}).get("GPU"):
        yield PROBLEM, f"has {cards} GPU(s), and its `resources` say otherwise. Match them."
    if cards and scheduling.get("onHostMaintenance") != "TERMINATE":
        yield PROBLEM, "has GPUs, which GCP starts only with `onHostMaintenance: TERMINATE`."
    if spot and not re.search(r"app\.cloud\.spot|drain-node", json.dumps(config, default=str)):
        yield PROBLEM, "is spot, and nothing hears its notice. Start `python -m app.cloud.spot`."
    if kind.get("min_workers"):
        yield WARNING, f"keeps {kind['min_workers']} node(s) up, and billing, between runs."


def _kuberay(cluster: dict[str, Any], documents: list[dict[str, Any]]) -> Findings:
    spec = cluster["spec"]
    head = spec["headGroupSpec"]
    if spec.get("authOptions", {}).get("mode") != "token" and "RAY_AUTH_MODE" not in str(spec):
        yield PROBLEM, "The cluster takes jobs from anyone who reaches it. Set authOptions.mode."
    if head.get("serviceType", "ClusterIP") != "ClusterIP" or head.get("enableIngress"):
        yield PROBLEM, "The dashboard, which runs any code, is open outside Kubernetes."
    if spec.get("enableInTreeAutoscaling") and VARIABLE not in str(head):
        yield PROBLEM, f"The head has no {VARIABLE}, so runs are sized by the pods that are up."
    accounts = [d["metadata"]["name"] for d in documents if d.get("kind") == "ServiceAccount"]
    for group in spec.get("workerGroupSpecs", []):
        name = f"The group {group['groupName']}"
        if not (account := group["template"]["spec"].get("serviceAccountName")):
            yield PROBLEM, f"{name} has no serviceAccountName, so it can't reach the bucket."
        elif account not in accounts:
            yield WARNING, f"Nothing here makes the service account {account}. It must exist."
        if "nvidia.com/gpu" in str(group) and GKE_LIBRARIES not in str(group):
            yield WARNING, f"{name} finds GKE's driver only with LD_LIBRARY_PATH={GKE_LIBRARIES}."
        if group.get("minReplicas"):
            yield WARNING, f"{name} keeps {group['minReplicas']} pod(s) up between runs."
