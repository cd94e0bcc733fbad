"""Check the launch page's command, by the very code that will check it again as a job."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from trainers.data.manifest import read_manifest
from trainers.data.options import ReadOptions
from trainers.errors import InputError
from trainers.gpus import visible_gpus
from trainers.runs.run import Run

from ..cli.argv import group_from
from ..cli.launch_options import BY_COMMAND
from ..cli.options import Budgeting, Hardware, Splitting
from ..cluster import local
from ..cluster.sizing import NeverFits, Node, fit
from ..config.build import apply_changes, checked, parse_assignments
from ..jobs.api import JobsApi
from ..runs.launch import Launch
from ..runs.resume import check_resumable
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
    if workspace.is_launching(launch.name):
        raise InputError(f"A run named {launch.name!r} is being launched. Choose another --name.")
    try:
        sizing = launch.check(lambda _: nodes)
        if (
            launch.recipe == "gpu"
            and not sizing.gpus
            and not launch.config.resources.wants_cpu_only
        ):
            raise NeverFits(
                "The recipe gpu needs a GPU, and there is none. Choose another --recipe."
            )
    except NeverFits as error:
        if workspace.address.is_this_machine:
            raise
        # From outside there is no telling what a cluster can grow to.
        return Verdict(launch, "", f"{error} That is fine only if the cluster autoscales.")
    return Verdict(launch, sizing.describe(min(sizing.most, sizing.room(nodes))))


def check_resume(run: Run, words: Sequence[str], workspace: Workspace) -> bool:
    """Raises InputError for what would be refused, or would take no step."""
    given, summary = parse(words).given, run.summary()
    flags = group_from(Budgeting, given).changes() + group_from(Hardware, given).changes()
    _, config = check_resumable(run, parse_assignments(given.get("assignments") or []) + flags)
    if workspace.address.is_this_machine:
        fit(config.resources, _this_machine())
    if summary.status == "finished":
        seconds = max((row["seconds"] for row in run.history("validations")), default=0)
        epoch = math.ceil(
            read_manifest(run.find_dataset() or run.dataset)["splits"]["train"] / config.batch_size
        )
        if config.budget.progress(summary.step, seconds, epoch) >= 1:
            raise InputError("To train on, give it a longer budget.")
    return True


def read_options(words: Sequence[str]) -> ReadOptions:
    """Those of a command whose other words may be wrong."""
    given = parse(words).given
    keys = parse_assignments(given.get("assignments") or [])
    changes = [(k.removeprefix("data."), v) for k, v in keys if k.startswith("data.")]
    return checked(
        ReadOptions, apply_changes({}, changes + group_from(Splitting, given).changes(""))
    )


def nodes_of(api: JobsApi | None) -> list[Node]:
    """With no cluster up, what a local head would have."""
    if api:
        api.check()
    up = [node["raylet"]["resourcesTotal"] for node in api.nodes()] if api else []
    return up if up or (api and not api.is_local_head) else _this_machine()


@cache
def _this_machine() -> list[Node]:
    return [{"CPU": local.usable_cpus(2), "GPU": len(visible_gpus())}]
