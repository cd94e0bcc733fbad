"""Which recipe a command gets when it names none: the largest that its data and budget can train.

All three are sizes of the model `joint`. The speeds are on the low side, since a model that is too
small for its budget loses a point or two, and one that is too large can lose everything.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from trainers.config import Config

from ..cluster.sizing import Sizing

SMALLEST = "quick"


class Needs(NamedTuple):
    dataset: int  # drawings
    trained_on: int  # drawings, counted in each epoch
    per_core: int  # drawings a second
    per_gpu: int  # likewise, by estimate, on a T4


LARGER = {
    "gpu": Needs(dataset=5_000_000, trained_on=10_000_000, per_core=0, per_gpu=2_500),
    "thorough": Needs(dataset=300_000, trained_on=1_500_000, per_core=440, per_gpu=10_000),
}


def default_recipe(
    config: Config, has_budget: bool, sizing: Sizing, count_drawings: Callable[[], int]
) -> str:
    """`config` is the command's under the smallest recipe. Drawings are counted only if need be."""
    for recipe, needs in LARGER.items():
        gpus = sizing.fewest * sizing.gpus
        speed = gpus * needs.per_gpu if gpus else sizing.fewest * sizing.cpus * needs.per_core
        # With no budget, the full data on GPUs gets its recipe's epochs, and all else five minutes.
        open_ended = recipe == "gpu" and not has_budget
        minutes = None if open_ended else config.budget.minutes
        if not speed or (not gpus and not minutes):
            continue  # On a CPU, the same epochs would take several times as long.
        limits = [speed * 60 * minutes if minutes else math.inf]
        if config.max_cost and config.price:
            limits.append(speed * 3600 * config.max_cost / (config.price * sizing.fewest))
        if config.budget.steps:
            limits.append(config.budget.steps * config.batch_size)
        enough = max(needs.dataset, needs.trained_on / (config.budget.epochs or math.inf))
        if min(limits) >= needs.trained_on and count_drawings() >= enough:
            return recipe
    return SMALLEST
