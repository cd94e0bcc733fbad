"""Start a run, or continue one."""

import secrets
import time
from collections.abc import Sequence

from app import datasets
from app.cluster import Cluster
from app.configure import Changes, build_config
from app.sizing import Sizing
from app.terminal import Terminal
from app.views import ProgressLine
from trainers.config import Config
from trainers.data import dataset
from trainers.errors import InputError, listed
from trainers.models.source import ModelSource
from trainers.runs.records import RunRecord, Summary
from trainers.runs.run import Attempt, Run
from trainers.storage import Location

CHANGEABLE = ("budget", "checkpoint_every", "micro_batch_size", "recovery", "resources")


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
    run.check_free()
    model = ModelSource.parse(config.model)
    model.check(config.model_options)
    sizing = cluster.fit(config.resources)
    location, manifest = datasets.obtain(data, config.data, storage, cluster, terminal)
    classes, splits = manifest["class_names"], manifest["splits"]
    if len(classes) < 2:
        raise InputError(
            f"The data has only the class {listed(classes)}, and training needs two. If the labels "
            "are in a column, name it with --column label=NAME."
        )
    if not all(splits.values()):
        raise InputError(
            f"The data splits into {splits['train']} drawings for training and "
            f"{splits['validation']} for validation. Both need some: add drawings or writers."
        )
    cluster.connect()
    run.create(
        RunRecord(config=config, dataset=str(location), dataset_id=manifest["id"], classes=classes)
    )
    model.copy_to(run.folder / "code")
    terminal.note(
        f"Run {run.name}: {splits['train']:,} drawings of {len(classes):,} classes, and "
        f"{splits['validation']:,} for validation."
    )
    return _supervise(run.claim_attempt(0, config), config, cluster, sizing, terminal)


def resume(run: Run, changes: Changes, cluster: Cluster, terminal: Terminal) -> Summary:
    summary = run.summary()
    if summary.is_live:
        raise InputError(
            f"The run {run.name!r} is still {summary.status}. End it first with "
            f"`sketchray stop {run.name}`."
        )
    config = build_config(run.config().model_dump(), changes)
    if fixed := [key for key, _ in changes if key.partition(".")[0] not in CHANGEABLE]:
        raise InputError(
            f"{listed(fixed)} can't change within a run. `resume` takes changes to "
            f"{listed(CHANGEABLE)}."
        )
    location = Location.of(run.record.dataset)
    if dataset.intact_manifest(location)["id"] != run.record.dataset_id:
        raise InputError(
            f"{location} is no longer the dataset that {run.name!r} was trained on. Prepare the "
            "original files there again."
        )
    sizing = cluster.fit(config.resources)
    cluster.connect()
    return _supervise(run.claim_attempt(summary.attempt, config), config, cluster, sizing, terminal)


def _supervise(
    attempt: Attempt, config: Config, cluster: Cluster, sizing: Sizing, terminal: Terminal
) -> Summary:
    from app.supervisor import Supervisor  # It imports Ray, which must wait for `Cluster`.

    up_to = "up to " if sizing.fewest < sizing.most else ""
    terminal.note(f"Using {up_to}{sizing.describe(sizing.most)}.")
    with terminal.progress("Training") as update:
        return Supervisor(
            attempt, config, cluster, sizing, terminal, ProgressLine(update)
        ).supervise()
