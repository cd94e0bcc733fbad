"""Check a command that trains as far as can be done without starting it."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from app import private_ray, training
from app.commands.frame import group_from
from app.commands.options import Budgeting, Hardware, Splitting
from app.commands.train import NewRun
from app.download import resolve_classes
from app.jobs.api import JobsApi
from app.jobs.request import parse_command
from app.offered import QUICKDRAW
from app.sizing import Node, fit
from app.sweeps.space import Space
from app.workspace import Workspace
from trainers.config import Config
from trainers.errors import InputError
from trainers.gpus import visible_gpus
from trainers.models.source import ModelSource


class Preflight(NamedTuple):
    config: Config
    hardware: str  # what it would get
    doubt: str | None = None


def check(words: Sequence[str], workspace: Workspace, nodes: list[Node]) -> Preflight:
    """Raises InputError for what would be refused."""
    name, given = parse_command(words)
    new = group_from(NewRun, given)
    flags = group_from(Budgeting, given).changes() + group_from(Hardware, given).changes()
    flags += group_from(Splitting, given).changes()
    config = new.configure(given["recipe"], flags, workspace.storage)
    training.check_name(new.name or "", workspace.storage)
    ModelSource.parse(config.model).check(config.model_options)
    if QUICKDRAW in given["data"] and len(resolve_classes(config.data.classes)) < 2:
        raise InputError("Choose at least two classes.")
    if name == "sweep":
        space = Space.read(given["space"]) if given["space"] else Space.around(config)
        space.check(config)
        space.trial_count(given["trials"])
    try:
        sizing = fit(config.resources, nodes)
    except InputError as error:
        if workspace.address:  # From outside there is no telling what it can grow to.
            return Preflight(config, "", f"{error} That is fine only if the cluster autoscales.")
        raise
    return Preflight(config, sizing.describe(sizing.most))


def nodes_of(api: JobsApi | None) -> list[Node]:
    """With no cluster up, what a local head would have."""
    if api:
        api.check()
    up = [node["raylet"]["resourcesTotal"] for node in api.nodes()] if api else []
    return up if up or (api and not api.is_local_head) else _this_machine()


@cache
def _this_machine() -> list[Node]:
    return [{"CPU": private_ray.usable_cpus(2), "GPU": len(visible_gpus())}]
