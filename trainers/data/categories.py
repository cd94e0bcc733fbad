"""The class names of Google's Quick, Draw! dataset (CC BY 4.0)."""

from importlib import resources

_NOT_ON_KAGGLE = {"aircraft carrier", "knife", "lighter", "rifle", "syringe"}


def google_classes() -> list[str]:
    return resources.files(__package__).joinpath("categories.txt").read_text().splitlines()


def expand_presets(names: list[str]) -> list[str]:
    """`kaggle` stands for Kaggle's 340 classes, and `google` for all 345."""
    google = google_classes()
    presets = {"google": google, "kaggle": [name for name in google if name not in _NOT_ON_KAGGLE]}
    return [name for given in names for name in presets.get(given, [given])]


def spelled_plainly(name: str) -> str:
    """Kaggle writes `alarm_clock` for `alarm clock`. Both name the same class."""
    return name.replace("_", " ")
