"""Train `joint` in three sizes on growing amounts of data, and fit its error against both."""

import gzip
import itertools
import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.config.build import build_config, read_recipe
from benchmarks.common import real_data, result_of
from trainers.config import Config
from trainers.inference.predictor import Predictor
from trainers.models.factory import ModelFactory

BATCH_SIZE = 512
NOISE = 0.003  # of a top-1. Fits that are within this of the best one count as equally good.


class Size(NamedTuple):
    pixels: int
    filters: int
    sequence_filters: int
    stroke_filters: int
    blocks: int
    dense: int

    def settings(self) -> dict[str, object]:
        options = self._asdict()
        return {"encoding.size": options.pop("pixels"), "model_options": options}


# Each size, and the drawings that it trains on. None is seen twice.
LADDER = {
    Size(12, 16, 12, 24, 0, 192): (64_000, 256_000, 960_000),
    Size(12, 32, 24, 48, 1, 384): (64_000, 256_000, 960_000),
    Size(16, 40, 32, 64, 2, 512): (64_000, 256_000),
}


class Arithmetic(NamedTuple):
    """Of one drawing's forward pass."""

    products: int
    activations: int


class Rung(NamedTuple):
    products: int
    drawings: int
    top1: float  # on validation drawings, all of which the game recognized
    unfiltered_top1: float


def arithmetic(config: Config) -> Arithmetic:
    model = ModelFactory(config, 340, code=None).build()
    layers = [layer for layer in model.layers if hasattr(layer, "kernel")]
    return Arithmetic(
        products=sum(math.prod(each.kernel.shape + each.output.shape[1:-1]) for each in layers),
        activations=sum(math.prod(each.output.shape[1:]) for each in layers),
    )


def unfiltered_top1(run_folder: str) -> float:
    predictor = Predictor(run_folder)
    with gzip.open(real_data() / "pairs/raw.ndjson.gz") as file:
        rows = [row for row in map(json.loads, file) if row["word"] in predictor.classes]
    guesses = predictor.probabilities([row["drawing"] for row in rows]).argmax(axis=1)
    return float(np.mean(np.array(predictor.classes)[guesses] == [row["word"] for row in rows]))


def climb(storage: Path) -> list[Rung]:
    """Train every rung with the recipe `plenty`."""
    data = (real_data() / "train_simplified", real_data() / "more", "--validation-cap", 20_000)
    rungs = []
    for size, amounts in LADDER.items():
        settings = size.settings() | {"batch_size": BATCH_SIZE, "validations": 1}
        products = arithmetic(build_config(read_recipe("plenty"), [*settings.items()])).products
        flags = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
        for drawings in amounts:
            budget = ("--recipe", "plenty", "--steps", drawings // BATCH_SIZE)
            run = result_of("train", *data, *budget, *flags, "--storage", storage)
            top1 = run["metrics"]["top1"]
            rungs.append(Rung(products, drawings, top1, unfiltered_top1(run["folder"])))
            print(rungs[-1], flush=True)
    return rungs


def forecast_top1(rungs: list[Rung], products: float, drawings: float) -> tuple[float, ...]:
    """Return the lowest, the best-fitting and the highest forecast for recognized drawings.

    The error is fitted as E + A / products^a + B / drawings^b, which is the form of Hoffmann and
    others, "Training compute-optimal large language models" (2022).
    """
    sizes = np.array([*(rung.products for rung in rungs), products]) / 1e6
    amounts = np.array([*(rung.drawings for rung in rungs), drawings]) / 1e5
    errors = 1 - np.array([rung.top1 for rung in rungs])
    fits = []
    for a, b in itertools.product(np.arange(0.05, 1.5, 0.01), repeat=2):
        terms = np.stack([np.ones(len(sizes)), sizes**-a, amounts**-b], axis=1)
        weights = np.linalg.lstsq(terms[:-1], errors)[0]
        if (weights >= 0).all():
            misfit = np.sqrt(np.mean((terms[:-1] @ weights - errors) ** 2))
            fits.append((misfit, float(1 - terms[-1] @ weights)))
    least, best = min(fits)
    near = [top1 for misfit, top1 in fits if misfit <= math.hypot(least, NOISE)]
    return min(near), best, max(near)
