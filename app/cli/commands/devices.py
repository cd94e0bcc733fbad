"""Commands about the hardware."""

from dataclasses import asdict
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from ..options import Assignments, Common, Hardware
from ..result import Result


def devices(common: Common) -> Result:
    """List each node's GPUs, or say why it has none."""
    from ...diagnose.doctor import list_nodes
    from ..reports import table

    with common.cluster() as cluster:
        nodes = list_nodes(cluster)
    parts: list[RenderableType] = []
    for node in nodes:
        none = f", and no GPU: {node['reason']}" if node["reason"] else ""
        parts.append(Text.assemble((node["host"], "bold"), f" has {node['cpus']} CPUs{none}"))
        if node["gpus"]:
            headers = [">GPU", "Name", ">Memory, MiB", ">Use", "State"]
            parts.append(table(headers, map(_gpu_row, node["gpus"])))
    return Result({"nodes": nodes}, Group(*parts))


def _gpu_row(gpu: dict[str, Any]) -> list[str]:
    return [
        str(gpu["index"]),
        gpu["name"],
        f"{gpu['used_mib']:,} of {gpu['memory_mib']:,}" if gpu["memory_mib"] else "unknown",
        "unknown" if gpu["use"] is None else f"{gpu['use']:.0%}",
        (gpu["note"] or ", ".join(gpu["holders"]) or "free").removeprefix("is "),
    ]


def doctor(hardware: Hardware, common: Common, assignments: Assignments = None) -> Result:
    """Check in about a minute what a long run needs: storage, GPUs, the all-reduce, a step."""
    from ...diagnose.doctor import diagnose
    from ..reports import table

    with common.cluster() as cluster:
        checks = diagnose(
            hardware.resources(assignments), common.location, cluster, common.terminal
        )
    ok = all(check.ok for check in checks)
    rows: list[list[RenderableType]] = [
        [check.name, Text("ok", "green") if check.ok else Text("FAILED", "red"), check.detail]
        for check in checks
    ]
    data = {"ok": ok, "checks": [asdict(check) for check in checks]}
    return Result(data, table(["Check", "Result", "Detail"], rows), int(not ok))
