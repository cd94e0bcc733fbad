"""Commands that train."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from app.commands.frame import Common, Result
from app.commands.options import Assignments, Budgeting, Changes, Hardware, Splitting
from app.commands.runs import RunName, describe_run

if TYPE_CHECKING:
    from trainers.config import Config
    from trainers.runs.run import Run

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

    def configure(self, recipe: str, flags: Changes, first: Changes | None = None) -> "Config":
        from app.configure import build_config, parse_assignments, read_recipe

        own = [("batch_size", self.batch_size), ("seed", self.seed)]
        changes = (first or []) + parse_assignments(self.assignments or []) + flags
        return build_config(read_recipe(recipe), changes + [c for c in own if c[1] is not None])

    def run(self, recipe: str, common: Common) -> "Run":
        from app.configure import recipe_names
        from app.training import new_name
        from trainers.runs.run import Run

        stem = recipe if recipe in recipe_names() else "run"
        return Run.named(common.location, new_name(stem) if self.name is None else self.name)


def demo(new: NewRun, budgeting: Budgeting, hardware: Hardware, common: Common) -> Result:
    """Train two workers on generated doodles, offline."""
    from app import doodles, training
    from trainers.gpus import visible_gpus

    two_workers: Changes = [("resources.workers", 2)]
    if len(visible_gpus()) == 1:
        two_workers.append(("resources.gpus_per_worker", 0.5))
    config = new.configure("demo", budgeting.changes() + hardware.changes(), two_workers)
    run, file = new.run("demo", common), common.location / "demo/generated-doodles.csv"
    run.check_free()
    if not file.exists():
        with common.terminal.progress("Generating doodles"):
            doodles.write_doodles(file)
    with common.cluster(fewest_cpus=2) as cluster:
        summary = training.start(run, [file.uri], config, common.location, cluster, common.terminal)
    result = describe_run(run, summary, judge=True)
    if not result.failed and result.view:
        common.terminal.show(result.view)
        result.view = None
        common.terminal.show(REAL_DATA)
    return result


def train(
    data: Annotated[
        list[str], typer.Argument(metavar="DATA", help="Stroke files, or a prepared dataset.")
    ],
    new: NewRun,
    budgeting: Budgeting,
    hardware: Hardware,
    splitting: Splitting,
    common: Common,
    recipe: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="A built-in recipe, or a YAML file.")
    ] = "quick",
) -> Result:
    """Train a model."""
    from app import training

    config = new.configure(recipe, budgeting.changes() + hardware.changes() + splitting.changes())
    run = new.run(recipe, common)
    with common.cluster() as cluster:
        summary = training.start(run, data, config, common.location, cluster, common.terminal)
    return describe_run(run, summary, judge=True)


def resume(
    name: RunName,
    budgeting: Budgeting,
    hardware: Hardware,
    common: Common,
    assignments: Assignments = None,
) -> Result:
    """Continue a run from its latest checkpoint. A budget counts from the run's first step."""
    from app import training
    from app.configure import parse_assignments
    from trainers.runs.run import Run

    run = Run.open(common.location, name)
    changes = parse_assignments(assignments or []) + budgeting.changes() + hardware.changes()
    with common.cluster() as cluster:
        summary = training.resume(run, changes, cluster, common.terminal)
    return describe_run(run, summary, judge=True)
