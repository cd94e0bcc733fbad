"""The class names of Google's Quick, Draw! dataset (CC BY 4.0)."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib import resources

_NOT_ON_KAGGLE = {"aircraft carrier", "knife", "lighter", "rifle", "syringe"}


@cache
def google_classes() -> tuple[str, ...]:
    return tuple(resources.files(__package__).joinpath("categories.txt").read_text().splitlines())


def expand_presets(names: list[str]) -> list[str]:
    """Replace `kaggle` by Kaggle's 340 classes, and `google` by all 345."""
    google = google_classes()
    presets = {"google": google, "kaggle": [name for name in google if name not in _NOT_ON_KAGGLE]}
    return [name for given in names for name in presets.get(given, [given])]


def spelled_plainly(name: str) -> str:
    """Return the name with spaces, since Kaggle writes `alarm_clock` for `alarm clock`."""
    return name.replace("_", " ")


def look_alikes(names: Iterable[str]) -> list[list[str]]:
    """Return groups of words that differ only in case, spacing or punctuation.

    Single characters are left alone: in handwriting, `a` and `A` are two classes.
    """
    groups = defaultdict(list)
    for name in names:
        groups[re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())].append(name)
    return [group for letters, group in groups.items() if len(letters) > 1 and len(group) > 1]
