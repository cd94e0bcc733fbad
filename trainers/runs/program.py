"""What a `fit` trains, as plain data. Reading it needs neither Keras nor the user's code."""

from typing import Literal

from pydantic import BaseModel, JsonValue

from trainers.runs.records import Record

Direction = Literal["min", "max"]  # the end at which a metric is best


class LayerRow(BaseModel):
    """A row of Keras's `model.summary()`."""

    name: str
    type: str
    output_shape: str  # empty within a subclassed model, which has no graph
    parameters: int


class ProgramDescription(Record):
    """program.json: the model and its optimizers before training, and the arguments of `fit`."""

    model: str
    layers: list[LayerRow]
    parameters: int
    trainable_parameters: int
    loss: JsonValue
    optimizers: list[dict[str, JsonValue]]  # each has its class as `name`, and its settings
    arguments: dict[str, JsonValue]  # but for `epochs` and `batch_size`, which the config has
    directions: dict[str, Direction]  # of the metrics for which Keras knows one
    sharing: str | None = None  # how the latest attempt's replicas shared the step
