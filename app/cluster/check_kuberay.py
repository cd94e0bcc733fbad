"""The checks of a RayCluster for KubeRay."""

from pathlib import Path
from typing import Any

import jsonschema
import yaml

from .autoscaler import VARIABLE
from .findings import Findings, problem, warning

GKE_LIBRARIES = "/usr/local/nvidia/lib64"


def check_kuberay(cluster: dict[str, Any], documents: list[dict[str, Any]]) -> Findings:
    """`documents` are all of the file's, among them `cluster`."""
    by_schema = list(_check_schema(cluster))
    yield from by_schema
    if any(finding.is_problem for finding in by_schema):
        return
    spec = cluster["spec"]
    yield from _check_head(spec)
    accounts = [d["metadata"]["name"] for d in documents if d.get("kind") == "ServiceAccount"]
    for group in spec.get("workerGroupSpecs", []):
        yield from _check_workers(group, accounts)


def _check_schema(cluster: dict[str, Any]) -> Findings:
    schema = yaml.safe_load(Path(__file__).with_name("kuberay_schema.yaml").read_text())
    for error in jsonschema.Draft202012Validator(schema).iter_errors(cluster):
        place = ".".join(map(str, error.absolute_path)) or "the top level"
        text = f"KubeRay's schema refuses {place}: {error.message[:300]}."
        if error.validator == "additionalProperties":
            yield warning("unknown_field", f"{text} Only a later KubeRay could know it.")
        else:
            yield problem("schema", text)


def _check_head(spec: dict[str, Any]) -> Findings:
    head = spec["headGroupSpec"]
    if spec.get("authOptions", {}).get("mode") != "token" and "RAY_AUTH_MODE" not in str(spec):
        yield problem(
            "no_token", "The cluster takes jobs from anyone who reaches it. Set authOptions.mode."
        )
    if head.get("serviceType", "ClusterIP") != "ClusterIP" or head.get("enableIngress"):
        yield problem(
            "open_dashboard", "The dashboard, which runs any code, is open outside Kubernetes."
        )
    if not spec.get("enableInTreeAutoscaling"):
        return
    if VARIABLE not in str(head):
        yield problem(
            "no_limits", f"The head has no {VARIABLE}, so runs are sized by the pods that are up."
        )
    if spec.get("autoscalerOptions", {}).get("version") != "v2":
        yield warning(
            "autoscaler_version",
            "Set autoscalerOptions.version to v2, so that KubeRay prepares the pods for the "
            "autoscaler that Ray runs.",
        )


def _check_workers(group: dict[str, Any], accounts: list[str]) -> Findings:
    name = f"The group {group['groupName']}"
    account = group["template"]["spec"].get("serviceAccountName")
    if not account:
        yield problem(
            "no_account", f"{name} has no serviceAccountName, so it can't reach the bucket."
        )
    elif account not in accounts:
        yield warning(
            "unknown_account", f"Nothing here makes the service account {account}. It must exist."
        )
    if "nvidia.com/gpu" in str(group) and GKE_LIBRARIES not in str(group):
        yield warning(
            "gke_driver", f"{name} finds GKE's driver only with LD_LIBRARY_PATH={GKE_LIBRARIES}."
        )
    if "ephemeral-storage" not in str(group):
        yield warning(
            "no_disk",
            f"{name} asks for no ephemeral-storage, so its copy of a dataset may get it evicted.",
        )
    if group.get("minReplicas"):
        yield warning("idle_nodes", f"{name} keeps {group['minReplicas']} pod(s) up between runs.")
