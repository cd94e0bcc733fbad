"""Continue a run that has ended."""

from trainers.config import Config
from trainers.data import dataset
from trainers.errors import InputError, listed
from trainers.runs.run import Run
from trainers.storage import Location

from ..cluster.session import Cluster
from ..cluster.shared_paths import require_shared_storage, require_visible
from ..config.build import Changes, build_config
from ..console.format import dollars
from ..console.terminal import Terminal
from .launch import supervise

CHANGEABLE = (
    "budget",
    "checkpoint_every",
    "max_cost",
    "micro_batch_size",
    "price",
    "recovery",
    "resources",
)


def resume(run: Run, changes: Changes, cluster: Cluster, terminal: Terminal) -> None:
    after, config = check_resumable(run, changes)
    sizing = cluster.fit(config.resources)
    reach(run, cluster)
    supervise(run.claim_attempt(after, config), config, cluster, sizing, terminal)


def check_resumable(run: Run, changes: Changes) -> tuple[int, Config]:
    """The number of the attempt that has ended, and the config for the next."""
    summary = run.summary()
    if summary.is_live:
        raise InputError(
            f"{run.name!r} is still {summary.status}. End it first with "
            f"`sketchray stop {run.name}`."
        )
    if fixed := [key for key, _ in changes if key.partition(".")[0] not in CHANGEABLE]:
        build_config(run.config().model_dump(), changes)  # A misspelt key gets its own message.
        raise InputError(
            f"{listed(fixed)} can't change within a run. `resume` takes changes to "
            f"{listed(CHANGEABLE, most=9)}."
        )
    config = build_config(run.config().model_dump(), changes)
    if config.max_cost and (summary.cost or 0) >= config.max_cost:
        raise InputError(
            f"{run.name!r} has cost {dollars(summary.cost)} already. Give a higher --max-cost."
        )
    location = Location.of(run.record.dataset)
    if dataset.intact_manifest(location)["id"] != run.record.dataset_id:
        raise InputError(
            f"{location} is no longer the dataset that {run.name!r} was trained on. Prepare the "
            "original files there again."
        )
    return summary.attempt, config


def reach(run: Run, cluster: Cluster) -> None:
    """Connect to a cluster whose nodes all see what the run needs."""
    cluster.connect()
    require_shared_storage(cluster, run.storage)
    require_visible(cluster, [Location.of(run.record.dataset)])
