"""Which of a run's metrics sum it up, in lists of runs and at the top of its page."""

from collections.abc import Collection, Iterable

STROKES_SCORES = ["top1", "map3"]


def headline_keys(keys: Collection[str]) -> list[str]:
    """Return the keys, the most telling first. Those from training count only with no others."""
    if validated := [key for key in keys if key.startswith("val_")]:
        return by_importance(validated)
    if all(key in keys for key in STROKES_SCORES):
        return STROKES_SCORES
    return by_importance(keys)


def by_importance(keys: Iterable[str]) -> list[str]:
    """Return a fit's keys with validation before training.

    Within each, the loss comes first, and the losses of single outputs last.
    """

    def rank(key: str) -> tuple[bool, bool, bool]:
        name = key.removeprefix("val_")
        is_from_training = name == key
        return is_from_training, name != "loss", name.endswith("loss")

    return sorted(keys, key=rank)
