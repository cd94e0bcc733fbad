"""Write a run's model in another format, after checking that it gives the same outputs."""

from pathlib import Path
from typing import Any

import numpy as np

from trainers import scratch
from trainers.errors import InputError, SketchrayError
from trainers.inference import runtimes
from trainers.inference.predictor import keras_model
from trainers.runs.model_card import card_beside, weights_sha256
from trainers.runs.run import Run
from trainers.storage import Location
from trainers.strokes.encode import encode
from trainers.strokes.packed import Packed, pack

SUFFIXES = {"keras": ".keras", "saved-model": "", "litert": ".tflite", "onnx": ".onnx"}
_KERAS_NAMES = {"saved-model": "tf_saved_model", "litert": "litert", "onnx": "onnx"}
_NEEDS = {"litert": ["ai_edge_litert"], "onnx": ["onnxruntime", "tf2onnx"]}
TOLERANCE = 1e-3  # of the largest logit


def export(run: Run, format: str, out: Location, best: bool = False) -> float:
    """Returns the largest difference from the Keras model's logits."""
    card = run.model_card().model_copy(update={"format": format})
    if taken := [path for path in (out, card_beside(out)) if path.exists()]:
        raise InputError(f"{taken[0]} exists. Delete it, or choose another --out.")
    if format == "keras" and not out.name.endswith(".keras"):
        raise InputError("Keras loads only files whose name ends in .keras. Change --out.")
    for module in _NEEDS.get(format, []):
        runtimes.needed(module)
    if best and (name := run.checkpoints.best()):
        card.step = run.checkpoints.origin(name)[1]

    model, inputs = keras_model(run, best), encode(_scribbles(), card.encoding)
    card.weights_sha256 = weights_sha256(model)
    expected = np.asarray(model(inputs, training=False))
    with scratch.folder("export") as folder:
        path = folder / f"model{SUFFIXES[format]}"
        try:
            _write(model, format, path)
            outputs = runtimes.LOADERS[format](path, card.encoding)(inputs)
        except Exception as error:
            raise SketchrayError(
                f"The model of {run.name!r} doesn't work as {format} on its own: "
                f"{' '.join(str(error).split())[:400]} Try --format saved-model."
            ) from error
        difference = float(np.abs(outputs - expected).max())
        if not difference <= TOLERANCE * max(1, np.abs(expected).max()):
            raise SketchrayError(
                f"As {format}, the model's logits differ from Keras's by up to {difference:.3g}, "
                "so nothing was written. Try another format."
            )
        Location.of(path).copy_to(out)
    card.write(card_beside(out))
    return difference


def _write(model: Any, format: str, path: Path) -> None:
    if format == "keras":
        model.save(path)
    else:
        model.export(str(path), format=_KERAS_NAMES[format], verbose=False)


def _scribbles(count: int = 32) -> Packed:
    rng = np.random.default_rng(0)
    return pack(rng.integers(0, 256, (1 + i % 4, 2, 2 + i % 7)).tolist() for i in range(count))
