"""`profile`, for strokes or for a model with its own data."""

import sys
from typing import Any

from trainers.runs import profile as stored_profile

from .command import Command, words_for
from .handles import Profile
from .launch import as_files, with_name_and_storage


def profile(data: Any, *arrays: Any, verbose: bool = True, **flags: Any) -> Profile:
    """Would another worker help? It takes what `train` takes, or a model and what `fit` takes."""
    flags, keras = with_name_and_storage(flags, "profile"), sys.modules.get("keras")
    if keras and isinstance(data, keras.Model):
        from .fit import staged

        with staged(data, *arrays, **flags) as (folder, flags):
            try:
                Command(words_for("profile", data=folder, **flags), verbose).result()
            finally:
                folder.delete()
    else:
        with as_files(flags) as flags:
            Command(words_for("profile", data=data, **flags), verbose).result()
    file = stored_profile.profile_file(flags["storage"], flags["name"])
    return Profile(stored_profile.Profile.read(file))
