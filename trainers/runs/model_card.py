"""model/model.json, which says how to feed model/model.keras and how to read its output."""

from trainers.errors import InputError
from trainers.runs.records import Record
from trainers.runs.run import Run
from trainers.strokes.settings import Encoding


class ModelCard(Record):
    classes: list[str]  # one for each logit
    encoding: Encoding
    step: int
    weights_sha256: str
    file_sha256: str


def read_model_card(run: Run) -> ModelCard:
    try:
        return ModelCard.read(run.folder / "model/model.json")
    except FileNotFoundError:
        raise InputError(
            f"The run {run.name!r} is {run.summary().status} and has no model yet. A run writes "
            "its model when it finishes or is stopped."
        ) from None
