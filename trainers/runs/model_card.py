"""model/model.json, which says how to feed model/model.keras and how to read its output."""

import hashlib
from typing import Any, Literal

from trainers.errors import InputError
from trainers.runs.records import Record
from trainers.runs.run import Run
from trainers.strokes.settings import Encoding


class ModelCard(Record):
    classes: list[str]  # one for each logit
    encoding: Encoding
    step: int
    weights_sha256: str
    file_sha256: str  # of the run's model.keras
    format: Literal["keras", "saved-model", "litert", "onnx"] = "keras"


def read_model_card(run: Run) -> ModelCard:
    try:
        return ModelCard.read(run.folder / "model/model.json")
    except FileNotFoundError:
        raise InputError(
            f"The run {run.name!r} is {run.summary().status} and has no model yet. A run writes "
            "its model when it finishes or is stopped."
        ) from None


def read_model(run: Run) -> bytes:
    """model.keras, checked against its card."""
    expected, file = read_model_card(run).file_sha256, run.folder / "model/model.keras"
    if not file.exists() or hashlib.sha256(data := file.read()).hexdigest() != expected:
        raise InputError(
            f"The model of {run.name!r} is damaged. `sketchray resume {run.name}` writes it again "
            "from the latest checkpoint."
        )
    return data


def weights_sha256(model: Any) -> str:
    values = (variable.numpy().tobytes() for variable in model.trainable_variables)
    return hashlib.sha256(b"".join(values)).hexdigest()
