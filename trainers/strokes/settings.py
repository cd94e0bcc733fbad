"""How drawings become model input."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from trainers.settings import Settings

Name = Literal["grey", "order", "kaggle", "directions", "pen", "points", "both"]
_PLANES = {"grey": 1, "order": 3, "kaggle": 1, "directions": 8, "pen": 16}
POINT_FEATURES = 6


class Encoding(Settings):
    """Saved with each model, so that training and prediction see the same input."""

    name: Name = "grey"
    size: int = Field(64, ge=6, le=1024)
    line_width: float = Field(1.5, ge=0.5, le=32)
    points: int = Field(64, ge=8, le=4096)

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, value: Any) -> Any:
        value = {"name": value} if isinstance(value, str) else value
        if isinstance(value, dict) and value.get("name") in ("directions", "pen", "both"):
            return {"size": 16} | value
        return value

    @model_validator(mode="after")
    def _lines_fit(self) -> Self:
        if self.line_width > self.size / 4:
            raise ValueError("line_width can be at most a quarter of size")
        return self

    @property
    def views(self) -> list["Encoding"]:
        """One for each input of the model."""
        names = ("pen", "points") if self.name == "both" else (self.name,)
        return [self.model_copy(update={"name": name}) for name in names]

    @property
    def shape(self) -> Any:
        """Of one drawing. With two views, it is a pair of shapes."""
        if self.name == "both":
            return tuple(view.shape for view in self.views)
        if self.name == "points":
            return self.points, POINT_FEATURES
        return self.size, self.size, _PLANES[self.name]

    def to_floats(self, levels: Any) -> Any:
        """From float32 levels of 0 to 255, in an array or a tensor, to what a model takes."""
        return levels / 127.5 - 1 if self.name == "kaggle" else levels * (1 / 255)


class Augment(Settings):
    """Limits of the random distortion. All zero leaves drawings as they are."""

    stretch: float = Field(0.0, ge=0, le=1)
    shear: float = Field(0.0, ge=0, le=1)
    rotate: float = Field(0.0, ge=0, le=180)
    shrink: float = Field(0.0, ge=0, lt=1)
    flip: float = Field(0.0, ge=0, le=1)
