"""Commands that train."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from app.commands.frame import Common, Result
from app.commands.options import Assignments, Budgeting, Changes, Hardware, Splitting
from app.commands.runs import RunName, describe_run, describe_sweep

if TYPE_CHECKING:
    from app.cluster import Cluster
    from trainers.config import Config
    from trainers.runs.run import Run
    from trainers.storage import Location

Data = Annotated[
    list[str],
    typer.Argument(metavar="DATA", help="Stroke files, a dataset, @quickdraw or @doodles."),
]
REAL_DATA = """
These doodles were generated. For real ones:

  sketchray download quickdraw --per-class 1000
  sketchray train quickdraw

Kaggle's train_simplified folder works as it is."""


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
        from app.configure import build_config, parse_assignments, read_recipe
        from app.groundwork import inherited_settings
        from trainers.runs.run import Run

        own = [("batch_size", self.batch_size), ("seed", self.seed)]
        changes = (first or []) + parse_assignments(self.assignments or []) + flags
        changes += [change for change in own if change[1] is not None]
        values = read_recipe(recipe)
        if parent := dict(changes).get("init_from", values.get("init_from")):
            values |= inherited_settings(Run.open(storage, str(parent)))
        return build_config(values, changes)

    def run(self, stem: str, common: Common) -> "Run":
        from app.training import new_name
        from trainers.runs.run import Run

        return Run.named(common.location, new_name(stem) if self.name is None else self.name)


@dataclass
class Recipe:
    recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="By default `quick` on CPUs, and `gpu` on GPUs."),
    ] = None

    def configure(
        self, new: NewRun, flags: Changes, common: Common, cluster: "Cluster", whole: bool = False
    ) -> tuple[str, "Config"]:
        """A stem for the run's name, and its config. With `whole`, every free card is taken."""
        from app.configure import recipe_names
        from app.sizing import fit

        recipe = self.recipe or "quick"
        config = new.configure(recipe, flags, common.location)
        asked = config.resources.model_copy(update={"workers": None} if whole else {})
        if self.recipe is None and fit(asked, cluster.capacity(asked)).gpus:
            recipe = "gpu"
            config = new.configure(recipe, flags, common.location)
        return recipe if recipe in recipe_names() else "run", config


def demo(new: NewRun, budgeting: Budgeting, hardware: Hardware, common: Common) -> Result:
    """Train two workers on generated doodles, offline."""
    from app import training
    from app.offered import DOODLES
    from trainers.gpus import visible_gpus

    two_workers: Changes = [("resources.workers", 2)]
    if len(visible_gpus()) == 1:
        two_workers.append(("resources.gpus_per_worker", 0.5))
    flags, storage = budgeting.changes() + hardware.changes(), common.location
    config, run = new.configure("demo", flags, storage, two_workers), new.run("demo", common)
    with common.cluster(fewest_cpus=2) as cluster:
        summary = training.start(run, [DOODLES], config, storage, cluster, common.terminal)
    result = describe_run(run, summary, judge=True)
    if not result.status and result.view:
        common.terminal.show(result.view)
        result.view = None
        common.terminal.show(REAL_DATA)
    return result


def train(
    data: Data,
    recipe: Recipe,
    new: NewRun,
    budgeting: Budgeting,
    hardware: Hardware,
    splitting: Splitting,
    common: Common,
) -> Result:
    """Train a model."""
    from app import training

    flags = budgeting.changes() + hardware.changes() + splitting.changes()
    with common.cluster() as cluster:
        stem, config = recipe.configure(new, flags, common, cluster)
        run = new.run(stem, common)
        summary = training.start(run, data, config, common.location, cluster, common.terminal)
    return describe_run(run, summary, judge=True)


def resume(
    name: RunName,
    budgeting: Budgeting,
    hardware: Hardware,
    common: Common,
    assignments: Assignments = None,
) -> Result:
    """Continue a run or a sweep. A budget counts from the run's first step."""
    from app import training
    from app.configure import parse_assignments
    from app.sweeps import driver
    from trainers.runs.run import Run
    from trainers.runs.sweep import Sweep

    changes = parse_assignments(assignments or []) + budgeting.changes() + hardware.changes()
    if sweep := Sweep.find(common.location, name):
        with common.cluster() as cluster:
            driver.resume(sweep, changes, cluster, common.terminal)
        return describe_sweep(sweep, judge=True)
    run = Run.open(common.location, name)
    with common.cluster() as cluster:
        summary = training.resume(run, changes, cluster, common.terminal)
    return describe_run(run, summary, judge=True)
