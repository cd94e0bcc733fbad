"""The checks of a file for `ray up`."""

import json
import re
from pathlib import Path
from typing import Any

import jsonschema

from . import ray_compat
from .findings import Findings, problem, warning

Config = dict[str, Any]
START_COMMANDS = ("head_start_ray_commands", "worker_start_ray_commands")
# If one of these is left out, Ray fills it in with its own.
INHERITED_KEYS = ("setup_commands", "head_setup_commands", *START_COMMANDS, "available_node_types")
GCP_IMAGE = "common-cu129-ubuntu-2204-nvidia-580"
ACCOUNT_KEYS = {"gcp": "serviceAccounts", "aws": "IamInstanceProfile"}


def check_launcher(config: Config) -> Findings:
    try:
        ray_compat.validate_cluster_file(config)
    except jsonschema.ValidationError as error:
        place = ".".join(map(str, error.absolute_path)) or "the top level"
        yield problem("schema", f"Ray's schema refuses {place}: {error.message[:300]}.")
        return
    except (ValueError, NotImplementedError, AssertionError) as error:
        yield problem("schema", f"Ray refuses it: {error}")
        return

    provider = config["provider"]["type"]
    yield from _check_inherited(config)
    yield from _check_head_start(config)
    yield from _check_mounts(config)
    if provider == "gcp":
        yield from _check_gcp(config)
    elif provider == "aws":
        yield from _check_aws(config)
    for name, node_type in config.get("available_node_types", {}).items():
        if name != config.get("head_node_type"):
            yield from _check_workers(config, name, node_type)
        elif _is_spot(node_type["node_config"]):
            yield problem(
                "spot_head", f"The cluster dies with its head, {name}. Don't make it a spot node."
            )


def _check_inherited(config: Config) -> Findings:
    # Ray's provider for machines that one has takes no node types.
    has_node_types = config["provider"]["type"] != "local"
    for key in INHERITED_KEYS:
        if key not in config and (has_node_types or key != "available_node_types"):
            yield problem(
                "inherited",
                f"It has no {key}, so it inherits Ray's defaults, among them a wheel for Python "
                "3.7 and a dashboard on 0.0.0.0. Set it.",
            )


def _check_head_start(config: Config) -> Findings:
    start = " ".join(config.get("head_start_ray_commands", []))
    host = re.search(r"--dashboard-host[= ]\s*(\S+)", start)
    if host and host[1] not in ("127.0.0.1", "localhost"):
        yield problem(
            "open_dashboard",
            f"The dashboard, which runs any code, listens on {host[1]}. Use 127.0.0.1.",
        )
    if config.get("auth_mode", "token" if "RAY_AUTH_MODE=token" in start else None) != "token":
        yield problem(
            "no_token", "It may take jobs from anyone who reaches it. Set `auth_mode: token`."
        )
    if not start:
        return
    if "--autoscaling-config" not in start:
        yield problem(
            "no_autoscaler", "The head starts without --autoscaling-config, so no worker ever will."
        )
    if config["provider"]["type"] == "local" and "RAY_enable_autoscaler_v2=0" not in start:
        yield warning(
            "autoscaler_version",
            "With this provider, Ray's second autoscaler starts no worker. Put `export "
            "RAY_enable_autoscaler_v2=0;` before the head's `ray start`.",
        )
    if "--disable-usage-stats" not in start:
        yield warning(
            "usage_stats",
            "`ray up` turns on Ray's usage statistics, whatever the node's settings. Start the "
            "head with --disable-usage-stats.",
        )


def _check_mounts(config: Config) -> Findings:
    for source in config.get("file_mounts", {}).values():
        folder = Path(source).expanduser()
        if source in (".", "./") or folder == Path.home() or (folder / ".git").exists():
            yield problem(
                "sends_everything",
                f"It sends all of {source}, with any data and secrets in it, to each node. Send "
                "only the package, as `sketchray cluster init` does.",
            )
        elif not folder.exists():
            yield warning(
                "no_package",
                f"It sends {source}, which isn't here. `cluster init` packs Sketchray.",
            )


def _check_gcp(config: Config) -> Findings:
    node_types = config.get("available_node_types", {})
    text = json.dumps(node_types, default=str)
    if old := re.search(r"common-cu1(1\d|2[0-8])[\w-]*", text):
        yield problem("old_image", f"The image family {old[0]} is out of support. Use {GCP_IMAGE}.")
    for key in START_COMMANDS if "deeplearning-platform" in text else ():
        commands = " ".join([*config.get("setup_commands", []), *config.get(key, [])])
        unset = " ".join(re.findall(r"unset ([\w ]+)", commands)).split()
        if not {"NCCL_NET", "LD_LIBRARY_PATH"}.issubset(unset):
            yield problem(
                "breaks_nccl",
                f"The image's login shell breaks NCCL. In {key}, put `unset NCCL_NET "
                "LD_LIBRARY_PATH;` before `ray start`.",
            )
    for name, node_type in node_types.items():
        node = node_type["node_config"]
        if str(node.get("machineType")).startswith("g2-") and _has_a_standard_disk(node):
            yield problem(
                "disk_type", f"The node type {name} is a G2. Give it the diskType pd-balanced."
            )
        scheduling = _scheduling(node)
        if _is_spot(node) and "preemptionNoticeDuration" not in scheduling:
            yield warning(
                "short_notice",
                f"The node type {name} gets at most 30 s to save. Ask for "
                "`preemptionNoticeDuration: {seconds: 120}`.",
            )
        is_worker = name != config.get("head_node_type")
        if is_worker and "ray-autoscaler-sa" in str(node.get("serviceAccounts")):
            yield warning(
                "admin_account",
                f"The node type {name} has Ray's own account, with rights on the whole project and "
                "every bucket. `cluster init` makes one for a single bucket.",
            )


def _has_a_standard_disk(node: Config) -> bool:
    kinds = [disk.get("initializeParams", {}).get("diskType") for disk in node.get("disks", [])]
    return any(not kind or kind.endswith("pd-standard") for kind in kinds)


def _check_aws(config: Config) -> Findings:
    with_a_role = {
        name
        for name, node_type in config.get("available_node_types", {}).items()
        if node_type["node_config"].get("IamInstanceProfile")
    }
    if with_a_role and config.get("head_node_type") not in with_a_role:
        yield problem(
            "cannot_pass_role",
            "The head gets Ray's own role, which lacks iam:PassRole, so no worker will start. "
            "Give it an IamInstanceProfile that has it.",
        )


def _check_workers(config: Config, name: str, node_type: Config) -> Findings:
    workers = f"The node type {name}"
    node = node_type["node_config"]
    resources = node_type.get("resources", {})
    whole_file = json.dumps(config, default=str)

    account_key = ACCOUNT_KEYS.get(config["provider"]["type"])
    if account_key and not node.get(account_key):
        yield problem(
            "no_account", f"{workers} has no {account_key}, so it can't reach the bucket. Add one."
        )
    if account_key and "watch_head" not in whole_file:
        yield warning(
            "outlives_head",
            f"{workers} goes on billing if the head dies. `cluster init` adds a watcher for that.",
        )
    if not resources.get("CPU"):
        yield problem(
            "no_cpus", f"{workers} declares no CPU in `resources`, by which runs are sized."
        )
    gpus = sum(each.get("acceleratorCount", 0) for each in node.get("guestAccelerators", []))
    if gpus and gpus != resources.get("GPU"):
        yield problem(
            "gpu_count", f"{workers} has {gpus} GPU(s), and its `resources` say otherwise."
        )
    if gpus and _scheduling(node).get("onHostMaintenance") != "TERMINATE":
        yield problem(
            "maintenance",
            f"{workers} has GPUs, which GCP starts only with `onHostMaintenance: TERMINATE`.",
        )
    if _is_spot(node) and not re.search(r"app\.cloud\.spot|drain-node", whole_file):
        yield problem(
            "no_spot_watcher",
            f"{workers} is spot, and nothing hears its notice. Start `python -m app.cloud.spot`.",
        )
    if node_type.get("min_workers"):
        yield warning(
            "idle_nodes",
            f"{workers} keeps {node_type['min_workers']} node(s) up, and billing, between runs.",
        )


def _scheduling(node: Config) -> Config:
    scheduling = node.get("scheduling") or {}
    if isinstance(scheduling, list):  # Ray's examples write it so.
        return {key: value for part in scheduling for key, value in part.items()}
    return scheduling


def _is_spot(node: Config) -> bool:
    scheduling = _scheduling(node)
    return bool(
        scheduling.get("preemptible")
        or scheduling.get("provisioningModel") == "SPOT"
        or node.get("InstanceMarketOptions", {}).get("MarketType") == "spot"
    )
