"""Check the launch page's command, by the very code that will check it again as a job."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from trainers.gpus import visible_gpus

from ..cli.argv import group_from
from ..cli.launch_options import BY_COMMAND
from ..cluster import local
from ..cluster.sizing import NeverFits, Node
from ..jobs.api import JobsApi
from ..runs.launch import Launch
from .workspace import Workspace, parse


class Verdict(NamedTuple):
    launch: Launch
    hardware: str  # what it would get
    doubt: str | None = None


def check(words: Sequence[str], workspace: Workspace, nodes: list[Node]) -> Verdict:
    """Raises InputError for what would be refused."""
    invocation = parse(words)
    options = group_from(BY_COMMAND[invocation.name], invocation.given)
    launch = options.launch(workspace.storage, lambda _: nodes)
    try:
        sizing = launch.check(lambda _: nodes)
    except NeverFits as error:
        if workspace.address.is_this_machine:
            raise
        # From outside there is no telling what a cluster can grow to.
        return Verdict(launch, "", f"{error} That is fine only if the cluster autoscales.")
    return Verdict(launch, sizing.describe(min(sizing.most, sizing.room(nodes))))


def nodes_of(api: JobsApi | None) -> list[Node]:
    """With no cluster up, what a local head would have."""
    if api:
        api.check()
    up = [node["raylet"]["resourcesTotal"] for node in api.nodes()] if api else []
    return up if up or (api and not api.is_local_head) else _this_machine()


@cache
def _this_machine() -> list[Node]:
    return [{"CPU": local.usable_cpus(2), "GPU": len(visible_gpus())}]
