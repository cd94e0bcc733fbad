"""What `train`, `sweep` and `profile` all check and fetch before they start a worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from app import datasets
from app.cluster import Cluster
from app.sharing import require_shared_storage
from app.terminal import Terminal
from trainers.config import Config
from trainers.errors import InputError, listed
from trainers.models.source import ModelSource
from trainers.runs.model_card import read_model, read_model_card
from trainers.runs.records import RunRecord
from trainers.runs.run import Run
from trainers.storage import Location


def inherited_settings(parent: Run) -> dict[str, Any]:
    """What `init_from` puts in place of the recipe's model."""
    read_model_card(parent)
    settings = parent.config().model_dump(include={"model", "model_options", "encoding"})
    return settings | {"model": own_model(parent)}


def own_model(run: Run) -> str:
    """The run's model, with a user's file replaced by the run's copy of it."""
    model = run.config().model
    source = ModelSource.parse(model, Path())
    return model if source.is_built_in else source.named_in((run.folder / "code").uri)


@dataclass(frozen=True)
class Groundwork:
    dataset: Location
    manifest: dict[str, Any]
    parent: Run | None

    @classmethod
    def lay(
        cls,
        data: Sequence[str],
        config: Config,
        storage: Location,
        cluster: Cluster,
        terminal: Terminal,
    ) -> Self:
        parent = Run.open(storage, config.init_from) if config.init_from else None
        if parent:
            read_model(parent)
        require_shared_storage(cluster, storage)
        location, manifest = datasets.obtain(data, config.data, storage, cluster, terminal)
        classes, splits = manifest["class_names"], manifest["splits"]
        if len(classes) < 2:
            raise InputError(
                f"The data has only the class {listed(classes)}, and training needs two. If the "
                "labels are in a column, name it with --column label=NAME."
            )
        if not all(splits.values()):
            raise InputError(
                f"The data splits into {splits['train']} drawings for training and "
                f"{splits['validation']} for validation. Both need some: add drawings or writers."
            )
        cluster.connect()
        return cls(location, manifest, parent)

    def create(self, run: Run, config: Config) -> None:
        """Take the name, and copy in whatever might change or vanish later."""
        classes, identity = self.manifest["class_names"], self.manifest["id"]
        run.create(
            RunRecord(config=config, dataset=self.dataset.uri, dataset_id=identity, classes=classes)
        )
        ModelSource.parse(config.model).copy_to(run.folder / "code")
        if self.parent:
            (self.parent.folder / "model").copy_to(run.folder / "parent")

    def describe(self) -> str:
        splits = self.manifest["splits"]
        return (
            f"{splits['train']:,} drawings of {len(self.manifest['class_names']):,} classes, and "
            f"{splits['validation']:,} for validation"
        )
