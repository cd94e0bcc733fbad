"""The flags of `train`, `sweep` and `profile`, and the launch that they stand for."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

import typer

from trainers.errors import InputError

from .options import Assignments, Budgeting, Changes, Hardware, Splitting

if TYPE_CHECKING:
    from trainers.config import Config
    from trainers.storage import Location

    from ..cluster.sizing import Capacity, Sizing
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
    track: Annotated[
        str | None, typer.Option(metavar="mlflow", help="Also log to MLFLOW_TRACKING_URI.")
    ] = None

    def changes(self, flags: Changes) -> Changes:
        """All that the user has set, with the flags of other groups in their place."""
        from ..config.build import parse_assignments

        own: Changes = [("batch_size", self.batch_size), ("seed", self.seed), ("track", self.track)]
        given = [change for change in own if change[1] is not None]
        return parse_assignments(self.assignments or []) + flags + given

    def configure(
        self, recipe: str, flags: Changes, storage: "Location", first: Changes | None = None
    ) -> "Config":
        from trainers.runs.run import Run

        from ..config.build import build_config, read_recipe
        from ..runs.inputs import inherited_settings

        changes = (first or []) + self.changes(flags)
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
        typer.Option(metavar="NAME|FILE", help="By default, one that suits data and budget."),
    ] = None
    new: NewRun
    budgeting: Budgeting
    hardware: Hardware
    splitting: Splitting

    def launch(self, storage: "Location", capacity: "Capacity") -> "Launch":
        from ..config.build import read_recipe, recipe_names
        from ..runs.launch import Launch

        recipe, config = self._configure(storage, capacity)
        name = self.new.name_or(recipe if recipe in recipe_names() else "run")
        is_ours = recipe in recipe_names() or "batch_size" not in read_recipe(recipe)
        may_grow = is_ours and "batch_size" not in dict(self.new.changes([]))
        return Launch(name, self.data, config, storage, recipe=recipe, may_grow_batch=may_grow)

    def _configure(
        self, storage: "Location", capacity: "Capacity", whole: bool = False
    ) -> tuple[str, "Config"]:
        """The recipe and the config. With `whole`, every free card is taken."""
        from ..cluster.sizing import fit
        from ..data.prepare import count_drawings
        from ..runs.default_recipe import USUAL, default_recipe

        flags = self.budgeting.changes() + self.hardware.changes() + self.splitting.changes()
        config = self.new.configure(self.recipe or USUAL, flags, storage)
        if self.recipe:
            return self.recipe, config
        asked = config.resources.model_copy(update={"workers": None} if whole else {})
        nodes = capacity(asked)
        try:
            sizing, drawings = fit(asked, nodes), count_drawings(self.data, config.data)
        except InputError:  # The launch says so, in its own order.
            return USUAL, config
        has_budget = any(key.startswith("budget") for key, _ in self.new.changes(flags))
        recipe = default_recipe(config, has_budget, self._of_one_run(sizing, config), drawings)
        keeps_own_budget = recipe in ("gpu", "few") and not has_budget
        budget: Changes = [] if keeps_own_budget else [("budget", config.budget.model_dump())]
        return recipe, self.new.configure(recipe, flags, storage, budget)

    def _of_one_run(self, sizing: "Sizing", config: "Config") -> "Sizing":
        return sizing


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
        recipe, config = self._configure(storage, capacity, whole=True)
        space = given or Space.around(config)
        search = Search(
            space=space.keys, trials=space.trial_count(self.trials), concurrency=self.concurrency
        )
        return SweepLaunch(
            self.new.name_or("sweep"), self.data, config, storage, search, recipe=recipe
        )

    def _of_one_run(self, sizing: "Sizing", config: "Config") -> "Sizing":
        """A trial has its own share of the cluster, which by default is one worker of one CPU."""
        workers = config.resources.workers or (1, 1)
        return replace(sizing, fewest=workers[0], cpus=config.resources.cpus_per_worker or 1)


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
        recipe, config = self._configure(storage, capacity, whole=True)
        name = self.new.name_or("profile")
        return ProfileLaunch(
            name, self.data, config, storage, counts, sizes, self.seconds, recipe=recipe
        )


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
