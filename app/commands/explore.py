"""Commands that try many settings: for accuracy, and for speed."""

from typing import Annotated

import typer

from app.commands.frame import Common, Result
from app.commands.options import Budgeting, Hardware, Splitting
from app.commands.runs import describe_sweep
from app.commands.train import Data, NewRun, Recipe


def sweep(
    data: Data,
    recipe: Recipe,
    new: NewRun,
    budgeting: Budgeting,
    hardware: Hardware,
    splitting: Splitting,
    common: Common,
    space: Annotated[
        str | None, typer.Option(metavar="FILE", help="What to vary. By default, the optimizer.")
    ] = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="By default 12, or the whole grid.")
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="By default, as many trials as fit.")
    ] = None,
) -> Result:
    """Search for the best config. Budget and hardware are each trial's, and --max-cost is all's."""
    from app.sweeps import driver
    from app.sweeps.space import Space
    from trainers.runs.sweep import Search, Sweep

    flags = budgeting.changes() + hardware.changes() + splitting.changes()
    given = Space.read(space) if space else None
    with common.cluster() as cluster:
        _, config = recipe.configure(new, flags, common, cluster, whole=True)
        chosen = given or Space.around(config)
        search = Search(
            space=chosen.keys, trials=chosen.trial_count(trials), concurrency=concurrency
        )
        sweep = Sweep.named(common.location, new.run("sweep", common).name)
        driver.start(sweep, data, config, search, common.location, cluster, common.terminal)
    return describe_sweep(sweep, judge=True)


def profile(
    data: Data,
    recipe: Recipe,
    new: NewRun,
    budgeting: Budgeting,
    hardware: Hardware,
    splitting: Splitting,
    common: Common,
    worker_counts: Annotated[
        str | None, typer.Option(metavar="1,2,4", help="By default, doubling up to all that fit.")
    ] = None,
    batch_sizes: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="By default the batch size, and 2 and 4 times it."),
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="S", min=0.5, help="For each trial.")] = 8,
) -> Result:
    """Measure what more workers or a larger batch would gain, and what an epoch costs."""
    from app import profiling, views
    from app.groundwork import Groundwork
    from trainers.models.source import ModelSource

    flags = budgeting.changes() + hardware.changes() + splitting.changes()
    counts = profiling.numbers(worker_counts, "--worker-counts")
    sizes = profiling.numbers(batch_sizes, "--batch-sizes")
    name, storage, terminal = new.run("profile", common).name, common.location, common.terminal
    with common.cluster() as cluster:
        _, config = recipe.configure(new, flags, common, cluster, whole=True)
        ModelSource.parse(config.model).check(config.model_options)
        sizing, counts = profiling.size_up(config, counts, cluster)
        sizes = sizes or [times * config.batch_size for times in (1, 2, 4)]
        groundwork = Groundwork.lay(data, config, storage, cluster, terminal)
        profiler = profiling.Profiler(config, sizing, groundwork, cluster)
        found = profiler.profile(name, counts, sizes, seconds, storage, terminal)
    return Result(found.model_dump(mode="json"), views.profile_report(found))
