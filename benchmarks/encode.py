"""`grey` through `Batches`, against the Kaggle recipe and OpenCV, on one core."""

import ast
import itertools
import json
from functools import partial

import cv2
import numpy as np

from benchmarks.common import prepare_real, race, scratch
from trainers.data import Batches, Dataset

BATCH = 512


def kaggle_recipe(rows: list[str], size: int) -> int:
    """From text to floats between -1 and 1, as the well-known MobileNet notebook does it."""
    images = np.zeros((len(rows), size, size, 1), np.float32)
    for index, row in enumerate(rows):
        canvas = np.zeros((256, 256), np.uint8)
        for order, (xs, ys) in enumerate(ast.literal_eval(row)):
            for i in range(len(xs) - 1):
                shade = 255 - 13 * min(order, 10)
                cv2.line(canvas, (xs[i], ys[i]), (xs[i + 1], ys[i + 1]), (shade,), 6)
        images[index, :, :, 0] = cv2.resize(canvas, (size, size)) / 127.5 - 1
    return len(rows)


def polylines(drawings: list[list[np.ndarray]], size: int) -> int:
    """OpenCV at its best: strokes already parsed and scaled, one call a drawing, bytes out."""
    for start in range(0, len(drawings), BATCH):
        images = np.zeros((BATCH, size, size), np.uint8)
        for image, strokes in zip(images, drawings[start : start + BATCH], strict=True):
            cv2.polylines(image, strokes, False, (255,), 1, cv2.LINE_AA, 4)
    return len(drawings)


def through_batches(batches: Batches, indices: "itertools.cycle[int]") -> int:
    return sum(len(batches[next(indices)][1]) for _ in range(48))


def main() -> None:
    cv2.setNumThreads(1)
    with scratch() as folder:
        dataset = Dataset(prepare_real(folder / "dataset"))
        rows = np.random.default_rng(0).choice(dataset.size("train"), 16 * BATCH)
        packed, _ = dataset.take("train", rows)
        drawings = [packed.drawing(row) for row in range(len(rows))]
        texts = [json.dumps(drawing) for drawing in drawings[:BATCH]]
        for size in (64, 128):
            scaled = [[np.array(s, np.int32).T.copy() * size // 16 for s in d] for d in drawings]
            contenders = {
                "Kaggle recipe": partial(kaggle_recipe, texts, size),
                "cv2.polylines": partial(polylines, scaled, size),
            }
            for dtype in ("float32", "uint8"):
                batches = Batches(dataset, "grey", size, BATCH, dtype=dtype)
                indices = itertools.cycle(range(len(batches)))
                contenders[f"Batches, {dtype}"] = partial(through_batches, batches, indices)
            rates = race(dict(contenders))
            for name, rate in rates.items():
                print(
                    f"{size:3} px  {name:17} {rate:9,.0f}/s  "
                    f"{rate / rates['Kaggle recipe']:6.1f} x Kaggle  "
                    f"{rate / rates['cv2.polylines']:5.2f} x polylines"
                )


if __name__ == "__main__":
    main()
