"""The values that each built-in model's `model_options` may have. This needs no Keras.

The defaults are those of each family's `build`.
"""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from trainers.errors import InputError, did_you_mean
from trainers.models.catalogue import BUILT_IN

Width = Annotated[int, Field(ge=1)]
Count = Annotated[int, Field(ge=0)]


class _Options(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)  # `build` gets them unconverted.

    dropout: float = Field(0, ge=0, lt=1)


class _Sequence(_Options):
    filters: Width = 1
    dense: Count = 0


class _SmallCnn(_Sequence):
    batch_norm: bool = True


class _Joint(_Options):
    filters: Width | Annotated[list[Width], Field(min_length=3, max_length=3)] = 1
    sequence_filters: Width = 1
    stroke_filters: Width = 1
    blocks: Count = 0
    dense: Count = 0
    coarse_sequence: bool = False
    view_dropout: float = Field(0, ge=0, lt=1)


class _Application(_Options):
    weights: str | None = Field(None, pattern=r"^imagenet$|\.(h5|hdf5|keras)$")


class _MobileNet(_Application):
    alpha: float | None = Field(None, gt=0)


_FAMILIES: dict[str, type[BaseModel]] = {
    "small_cnn": _SmallCnn,
    "sequence": _Sequence,
    "joint": _Joint,
}


def options_of(model: str) -> type[BaseModel]:
    entry = BUILT_IN[model]
    if entry.network:
        return _MobileNet if entry.network.startswith("MobileNet") else _Application
    return _FAMILIES[entry.family]


def check_options(model: str, options: dict[str, object]) -> None:
    """Raise InputError if the built-in model couldn't be built with these options."""
    allowed = options_of(model)
    check_names(options, list(allowed.model_fields))
    try:
        allowed.model_validate(options)
    except ValidationError as error:
        problems = error.errors()
        name = str(problems[0]["loc"][0])
        reasons = [each["msg"].lower() for each in problems if each["loc"][0] == name]
        raise InputError(
            f"Bad value {options[name]!r} for model_options.{name}: {', or '.join(reasons)}.",
            code="bad_value",
            setting=f"model_options.{name}",
        ) from None


def check_names(options: dict[str, object], known: list[str]) -> None:
    for name in options.keys() - known:
        hint = did_you_mean(name, known) or "This model takes no options."
        raise InputError(f"Unknown key 'model_options.{name}'. {hint}", code="unknown_key")
