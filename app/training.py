"""Start a run, or continue one."""

import secrets
import time
from collections.abc import Sequence

from app.cluster import Cluster
from app.configure import Changes, build_config
from app.groundwork import Groundwork
from app.sharing import require_shared_storage, require_visible
from app.sizing import Sizing
from app.terminal import Terminal
from app.views import dollars, progress_line
from trainers.config import Config
from trainers.data import dataset
from trainers.errors import InputError, listed
from trainers.models.source import ModelSource
from trainers.runs.records import Summary
from trainers.runs.run import Attempt, Run
from trainers.runs.sweep import Sweep
from trainers.storage import Location

CHANGEABLE = (
    "budget",
    "checkpoint_every",
    "max_cost",
    "micro_batch_size",
    "price",
    "recovery",
    "resources",
)


def new_name(stem: str) -> str:
    return f"{stem}-{time.strftime('%m%d-%H%M')}-{secrets.token_hex(2)}"


def start(
    run: Run,
    data: Sequence[str],
    config: Config,
    storage: Location,
    cluster: Cluster,
    terminal: Terminal,
) -> Summary:
    """The name is taken only after every check, so that bad input leaves no run behind."""
    check_name(run.name, storage)
    ModelSource.parse(config.model).check(config.model_options)
    sizing = cluster.fit(config.resources)
    groundwork = Groundwork.lay(data, config, storage, cluster, terminal)
    groundwork.create(run, config)
    terminal.note(f"Run {run.name}: {groundwork.describe()}.")
    return _supervise(run.claim_attempt(0, config), config, cluster, sizing, terminal)


def check_name(name: str, storage: Location) -> None:
    """Runs and sweeps share their names, so that `stop` and `resume` take either."""
    Run.named(storage, name).check_free()
    Sweep.named(storage, name).run.check_free()


def resume(run: Run, changes: Changes, cluster: Cluster, terminal: Terminal) -> Summary:
    after, config = check_resumable(run, changes)
    sizing = cluster.fit(config.resources)
    reach(run, cluster)
    return _supervise(run.claim_attempt(after, config), config, cluster, sizing, terminal)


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
    require_shared_storage(cluster, run.folder.parent.parent)
    require_visible(cluster, [Location.of(run.record.dataset)])


def _supervise(
    attempt: Attempt, config: Config, cluster: Cluster, sizing: Sizing, terminal: Terminal
) -> Summary:
    from app.supervisor import Supervisor  # It imports Ray, which must wait for `Cluster`.

    up_to = "up to " if sizing.fewest < sizing.most else ""
    terminal.note(f"Using {up_to}{sizing.describe(sizing.most)}.")
    with terminal.progress("Training") as update:

        def show(summary: Summary) -> None:
            update(progress_line(summary), summary.progress or None)

        return Supervisor(attempt, config, cluster, sizing, terminal, show).supervise()
