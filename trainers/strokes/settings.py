"""How drawings become model input."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from trainers.settings import Settings


class Encoding(Settings):
    """Saved with each model, so that training and prediction see the same input."""

    name: Literal["grey", "directions"] = "grey"
    size: int = Field(64, ge=6, le=1024)
    line_width: float = Field(1.5, ge=0.5, le=32)

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, value: Any) -> Any:
        value = {"name": value} if isinstance(value, str) else value
        if isinstance(value, dict) and value.get("name") == "directions":
            return {"size": 16} | value
        return value

    @model_validator(mode="after")
    def _lines_fit(self) -> Self:
        if self.line_width > self.size / 4:
            raise ValueError("line_width can be at most a quarter of size")
        return self

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 8 if self.name == "directions" else 1


class Augment(Settings):
    """Limits of the random distortion. All zero leaves drawings as they are."""

    stretch: float = Field(0.0, ge=0, le=1)
    shear: float = Field(0.0, ge=0, le=1)
    rotate: float = Field(0.0, ge=0, le=180)
    shrink: float = Field(0.0, ge=0, lt=1)
    flip: float = Field(0.0, ge=0, le=1)
