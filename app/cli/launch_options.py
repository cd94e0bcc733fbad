"""The flags of `train`, `sweep` and `profile`, and the launch that they stand for."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from trainers.errors import InputError

from .options import Assignments, Budgeting, Changes, Hardware, Splitting

if TYPE_CHECKING:
    from trainers.config import Config
    from trainers.storage import Location

    from ..cluster.sizing import Capacity
    from ..diagnose.profile import ProfileLaunch
    from ..runs.launch import Launch
    from ..sweeps.driver import SweepLaunch

Data = Annotated[
    list[str],
    typer.Argument(metavar="DATA", help="Stroke files, a dataset, @quickdraw or @doodles."),
]


@dataclass
class NewRun:
    name: Annotated[
        str | None, typer.Option(metavar="RUN", help="By default the recipe and the time.")
    ] = None
    assignments: Assignments = None
    batch_size: Annotated[
        int | None, typer.Option(metavar="N", help="The global batch, over all workers.")
    ] = None
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="For weights, sample order and augmentation.")
    ] = None

    def configure(
        self, recipe: str, flags: Changes, storage: "Location", first: Changes | None = None
    ) -> "Config":
        from trainers.runs.run import Run

        from ..config.build import build_config, parse_assignments, read_recipe
        from ..runs.inputs import inherited_settings

        own = [("batch_size", self.batch_size), ("seed", self.seed)]
        changes = (first or []) + parse_assignments(self.assignments or []) + flags
        changes += [change for change in own if change[1] is not None]
        values = read_recipe(recipe)
        if parent := dict(changes).get("init_from", values.get("init_from")):
            values |= inherited_settings(Run.open(storage, str(parent)))
        return build_config(values, changes)

    def name_or(self, stem: str) -> str:
        from ..runs.launch import new_name

        return new_name(stem) if self.name is None else self.name


@dataclass(kw_only=True)
class TrainOptions:
    data: Data
    recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="By default `quick` on CPUs, and `gpu` on GPUs."),
    ] = None
    new: NewRun
    budgeting: Budgeting
    hardware: Hardware
    splitting: Splitting

    def launch(self, storage: "Location", capacity: "Capacity") -> "Launch":
        from ..config.build import recipe_names
        from ..runs.launch import Launch

        recipe, config = self._configure(storage, capacity)
        name = self.new.name_or(recipe if recipe in recipe_names() else "run")
        return Launch(name, self.data, config, storage)

    def _configure(
        self, storage: "Location", capacity: "Capacity", whole: bool = False
    ) -> tuple[str, "Config"]:
        """The recipe and the config. With `whole`, every free card is taken."""
        from ..cluster.sizing import fit

        flags = self.budgeting.changes() + self.hardware.changes() + self.splitting.changes()
        recipe = self.recipe or "quick"
        config = self.new.configure(recipe, flags, storage)
        asked = config.resources.model_copy(update={"workers": None} if whole else {})
        if self.recipe is None and fit(asked, capacity(asked)).gpus:
            recipe = "gpu"
            config = self.new.configure(recipe, flags, storage)
        return recipe, config


@dataclass(kw_only=True)
class SweepOptions(TrainOptions):
    space: Annotated[
        str | None, typer.Option(metavar="FILE", help="What to vary. By default, the optimizer.")
    ] = None
    trials: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="By default 12, or the whole grid.")
    ] = None
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="By default, as many trials as fit.")
    ] = None

    def launch(self, storage: "Location", capacity: "Capacity") -> "SweepLaunch":
        from trainers.runs.sweep import Search

        from ..sweeps.driver import SweepLaunch
        from ..sweeps.space import Space

        given = Space.read(self.space) if self.space else None
        _, config = self._configure(storage, capacity, whole=True)
        space = given or Space.around(config)
        search = Search(
            space=space.keys, trials=space.trial_count(self.trials), concurrency=self.concurrency
        )
        return SweepLaunch(self.new.name_or("sweep"), self.data, config, storage, search)


@dataclass(kw_only=True)
class ProfileOptions(TrainOptions):
    worker_counts: Annotated[
        str | None, typer.Option(metavar="1,2,4", help="By default, doubling up to all that fit.")
    ] = None
    batch_sizes: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="By default the batch size, and 2 and 4 times it."),
    ] = None
    seconds: Annotated[float, typer.Option(metavar="S", min=0.5, help="For each trial.")] = 8

    def launch(self, storage: "Location", capacity: "Capacity") -> "ProfileLaunch":
        from ..diagnose.profile import ProfileLaunch

        counts = _numbers(self.worker_counts, "--worker-counts")
        sizes = _numbers(self.batch_sizes, "--batch-sizes")
        _, config = self._configure(storage, capacity, whole=True)
        name = self.new.name_or("profile")
        return ProfileLaunch(name, self.data, config, storage, counts, sizes, self.seconds)


BY_COMMAND: dict[str, type[TrainOptions]] = {
    "train": TrainOptions,
    "sweep": SweepOptions,
    "profile": ProfileOptions,
}


def _numbers(text: str | None, flag: str) -> list[int] | None:
    if text is None:
        return None
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and 0 < int(part) <= 1 << 20 for part in parts):
        raise InputError(f"{flag} takes whole numbers from 1 up, such as 1,2,4, not {text!r}.")
    return sorted({int(part) for part in parts})
