"""`profile`, for strokes or for a model with its own data."""

import sys
from collections.abc import Sequence
from typing import Any, Unpack

from ..requests.kinds import ProfileRequest
from ..requests.results import ProfileResult
from .call import Call
from .handles import Profile
from .keywords import ProfileOptions, RunOptions, TrainOptions, spelled_out
from .launch import code_as_files, with_name_and_storage


@spelled_out
def profile(
    data: Any,
    *arrays: Any,
    worker_counts: str | Sequence[int] | None = None,
    batch_sizes: str | Sequence[int] | None = None,
    seconds: float = 8,
    verbose: bool = True,
    **options: Unpack[ProfileOptions],
) -> Profile:
    """Measure whether another worker would help.

    It takes what `train` takes, or else a compiled model and what `fit` takes.
    """
    keywords = with_name_and_storage(options, "profile")
    keywords |= {"worker_counts": worker_counts, "batch_sizes": batch_sizes, "seconds": seconds}

    def measure(data: Any, keywords: dict[str, Any]) -> Profile:
        call = Call(ProfileRequest.of(data=data, **keywords), verbose)
        return Profile(call.result(ProfileResult).profile)

    keras = sys.modules.get("keras")
    if keras and isinstance(data, keras.Model):
        from trainers.training.fit.arguments import FitArguments

        from .staging import StagedFit

        of_keras = {key: keywords.pop(key) for key in keywords.keys() & vars(FitArguments())}
        if (
            others := keywords.keys()
            & TrainOptions.__annotations__ - RunOptions.__annotations__.keys()
        ):
            raise TypeError(f"profile() takes no {min(others)!r} after a model.")
        staged = StagedFit(data, FitArguments(*arrays, **of_keras), keywords)
        with staged.stored(keywords["storage"]) as folder:
            try:
                return measure(folder, keywords | {"recipe": staged.recipe})
            finally:
                folder.delete()
    if arrays or options.keys() - TrainOptions.__annotations__.keys():
        raise TypeError("profile() takes the arguments of Keras's `fit` only after a model.")
    with code_as_files(keywords) as keywords:
        return measure(data, keywords)
