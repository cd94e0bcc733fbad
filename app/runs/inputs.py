"""What `train`, `sweep` and `profile` all check and fetch before they start a worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from trainers.config import Config
from trainers.data.manifest import Manifest
from trainers.models.source import ModelSource
from trainers.runs.records import Origin, RunRecord
from trainers.runs.run import Run
from trainers.storage import Location

from ..cluster.session import Cluster
from ..cluster.shared_paths import require_shared_storage
from ..console.terminal import Terminal
from ..data import prepare


def inherited_settings(parent: Run) -> dict[str, Any]:
    """What `init_from` puts in place of the recipe's model."""
    parent.model_card()
    settings = parent.config().model_dump(include={"model", "model_options", "encoding"})
    return settings | {"model": own_model(parent)}


def own_model(run: Run) -> str:
    """The run's model, with a user's file replaced by the run's copy of it."""
    model = run.config().model
    source = ModelSource.parse(model, Path())
    return model if source.is_built_in else source.named_in(run.code.uri)


@dataclass(frozen=True)
class RunInputs:
    dataset: Location
    manifest: Manifest
    parent: Run | None

    @classmethod
    def gather(
        cls,
        data: Sequence[str],
        config: Config,
        storage: Location,
        cluster: Cluster,
        terminal: Terminal,
    ) -> Self:
        parent = Run.open(storage, config.init_from) if config.init_from else None
        if parent:
            parent.read_model()
        require_shared_storage(cluster, storage)
        location, manifest = prepare.obtain(data, config.data, storage, cluster, terminal)
        prepare.check_trainable(manifest)
        cluster.connect()
        return cls(location, manifest, parent)

    def create(self, run: Run, config: Config) -> None:
        """Take the name, and copy in whatever might change or vanish later."""
        record = RunRecord(
            config=config,
            dataset=self.dataset.uri,
            dataset_id=self.manifest["id"],
            classes=self.manifest["class_names"],
            sources=self.manifest.get("sources", []),
            origin=Origin.this(),
        )
        run.create(record)
        ModelSource.parse(config.model).copy_to(run.code)
        if self.parent:
            self.parent.model.folder.copy_to(run.parent_model.folder)

    @property
    def training_drawings(self) -> int:
        return self.manifest["splits"]["train"]

    def describe(self) -> str:
        splits = self.manifest["splits"]
        return (
            f"{splits['train']:,} drawings of {len(self.manifest['class_names']):,} classes, and "
            f"{splits['validation']:,} for validation"
        )
