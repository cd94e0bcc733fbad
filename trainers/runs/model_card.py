"""A saved model, and the card that says how to feed it and how to read its output."""

import hashlib
from dataclasses import dataclass
from typing import Any, Literal

from trainers.runs.records import Record
from trainers.storage import Location
from trainers.strokes.settings import Encoding


class ModelCard(Record):
    classes: list[str]  # one for each logit
    encoding: Encoding
    step: int
    weights_sha256: str
    file_sha256: str  # of the run's model.keras
    format: Literal["keras", "saved-model", "litert", "onnx"] = "keras"


@dataclass(frozen=True)
class ModelFolder:
    """A run's model, or a copy of it."""

    folder: Location

    @property
    def file(self) -> Location:
        return self.folder / "model.keras"

    @property
    def card_file(self) -> Location:
        return self.folder / "model.json"

    def card(self) -> ModelCard | None:
        return ModelCard.find(self.card_file)

    def save(self, data: bytes, card: ModelCard) -> None:
        self.file.write(data)
        card.write(self.card_file)


def card_beside(export: Location) -> Location:
    return Location(f"{export}.json")


def weights_sha256(model: Any) -> str:
    values = (variable.numpy().tobytes() for variable in model.trainable_variables)
    return hashlib.sha256(b"".join(values)).hexdigest()
