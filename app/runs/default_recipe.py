"""Which recipe a command gets when it names none: the largest that its data and budget can train.

All are sizes of the model `joint`. The speeds are on the low side, since a model that is too
small for its budget loses a point or two, and one that is too large can lose everything.
"""

import math
from typing import NamedTuple

from trainers.config import Config

from ..cluster.sizing import Sizing

USUAL = "quick"
FEW = 2_000  # drawings
PLENTY = 100_000  # likewise


class Speed(NamedTuple):
    per_core: int  # drawings a second
    per_gpu: int  # likewise, by estimate, on a T4


class Needs(NamedTuple):
    dataset: int  # drawings
    trained_on: int  # drawings, counted in each epoch
    speed: Speed


USUAL_SPEED = Speed(per_core=2_500, per_gpu=30_000)
LARGER = {
    "gpu": Needs(5_000_000, 10_000_000, Speed(per_core=0, per_gpu=2_500)),
    "thorough": Needs(300_000, 1_500_000, Speed(per_core=440, per_gpu=10_000)),
}


def default_recipe(config: Config, has_budget: bool, sizing: Sizing, drawings: int) -> str:
    """Return the name of the recipe to use.

    `config` is the command's under the usual recipe.
    """
    if drawings < FEW:
        return "few"
    minutes = config.budget.minutes
    # On a CPU, the same epochs of a larger model would take several times as long.
    for recipe, needs in LARGER.items() if sizing.gpus or minutes else ():
        # With no budget, the full data on GPUs gets its recipe's epochs, and all else five minutes.
        open_ended = recipe == "gpu" and sizing.gpus and not has_budget
        reach = _trained_on(config, None if open_ended else minutes, sizing, needs.speed, drawings)
        if drawings >= needs.dataset and reach >= needs.trained_on:
            return recipe
    epochs = _trained_on(config, minutes, sizing, USUAL_SPEED, drawings) / drawings
    return "plenty" if drawings >= PLENTY and epochs <= 2 else USUAL


def _trained_on(
    config: Config, minutes: float | None, sizing: Sizing, speed: Speed, drawings: int
) -> float:
    """Return how many drawings pass before the first of the limits ends the run."""
    each = sizing.gpus * speed.per_gpu if sizing.gpus else sizing.cpus * speed.per_core
    limits = [
        each * sizing.fewest * 60 * minutes if minutes else math.inf,
        (config.budget.steps or math.inf) * config.batch_size,
        (config.budget.epochs or math.inf) * drawings,
    ]
    if config.max_cost and config.price:
        limits.append(each * 3600 * config.max_cost / config.price)
    return min(limits)
