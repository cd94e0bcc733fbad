"""How to read stroke files, and which drawings to keep."""

from typing import Any, Literal

from pydantic import Field, field_validator

from trainers.settings import Settings

Role = Literal["drawing", "label", "key", "recognized", "writer", "x", "y", "stroke", "order"]


class ReadOptions(Settings):
    columns: dict[Role, str] = Field(default_factory=dict)
    stroke_layout: Literal["auto", "axes", "points"] = "auto"
    class_names: str | None = None
    classes: list[str] = Field(default_factory=list)
    per_class: int | None = Field(None, ge=1)
    recognized_only: bool = False
    max_bad_share: float = Field(0.01, ge=0, le=1)
    validation: list[str] = Field(default_factory=list)
    validation_share: float = Field(0.05, gt=0, lt=1)
    validation_cap: int = Field(50_000, ge=1)

    @field_validator("classes", mode="before")
    @classmethod
    def _split_commas(cls, value: Any) -> Any:
        if isinstance(value, str):
            return [name.strip() for name in value.split(",") if name.strip()]
        return value

    @field_validator("validation", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value
