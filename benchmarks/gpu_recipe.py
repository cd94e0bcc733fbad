"""The `gpu` recipe without a GPU: its arithmetic for each parameter, and a smaller copy's score.

The copy is as deep, with maps half as large and a quarter of the filters. It and `quick` see the
same drawings.
"""

import math

from app.config.build import build_config, parse_assignments, read_recipe
from benchmarks.common import prepare_real, result_of, scratch
from trainers.models.factory import ModelFactory

SMALLER = [
    "encoding.size=24",
    "encoding.points=64",
    "model_options.filters=16",
    "model_options.sequence_filters=24",
]
RESNET = ["model=resnet50v2", "encoding={name: order, size: 96}"]


def describe(name: str, recipe: str, assignments: list[str]) -> None:
    config = build_config(read_recipe(recipe), parse_assignments(assignments))
    model = ModelFactory(config, 340, code=None).build()
    products = sum(
        math.prod(layer.kernel.shape) * math.prod(layer.output.shape[1:-1])
        for layer in model.layers
        if hasattr(layer, "kernel")
    )
    parameters = model.count_params()
    print(
        f"{name}: {parameters / 1e6:.2f}M parameters, {products / parameters:.0f} products for each"
    )


def main() -> None:
    describe("gpu", "gpu", [])
    describe("ResNet50V2 at 96 px", "gpu", RESNET)
    describe("scaled down", "gpu", SMALLER)
    with scratch() as folder:
        flags = ["--steps", 512, "--batch-size", 512, "--workers", 2, "--set", "validations=1"]
        smaller = [word for assignment in SMALLER for word in ("--set", assignment)]
        data = prepare_real(folder / "dataset")
        for recipe, more in {"gpu": smaller, "quick": []}.items():
            run = result_of("train", data, "--recipe", recipe, *flags, *more, "--storage", folder)
            print(f"{recipe}: validation top-1 {run['metrics']['top1']:.4f}", flush=True)


if __name__ == "__main__":
    main()
