"""Functions, classes and data from a notebook or a script, for processes that have neither."""

import io
import pickle
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle

from trainers.errors import InputError, one_line
from trainers.user_code import Loaded

from ..cluster import own_code


def pickled(value: object, what: str, model: object = None) -> bytes:
    """A reference to `model` becomes one to the model that is trained."""

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, each: object) -> str | None:
            return "model" if model is not None and each is model else None

    buffer = io.BytesIO()
    with sending(what):
        Pickler(buffer).dump(value)
    return buffer.getvalue()


@contextmanager
def sending(what: str) -> Iterator[None]:
    """Within the block, the user's own modules are pickled by value, and a failure is explained."""
    try:
        with _local_modules_by_value():
            yield
    except (pickle.PicklingError, TypeError, ValueError) as error:
        raise InputError(
            f"{what} can't be sent to the workers: {one_line(error)} Open files and connections "
            "where they are used.",
            code="not_distributable",
        ) from error


def pickled_code(target: Any, what: str, model: object = None) -> bytes:
    """As `UserFile` loads it. A Keras model goes with the classes that it needs."""
    keras = sys.modules.get("keras")
    if not (keras and isinstance(target, keras.Model)):
        return pickled(Loaded(target, {}), what, model)
    from trainers.models.portable import made_portable

    with made_portable(target) as portable:
        return pickled(Loaded(portable, {}), what)


@contextmanager
def _local_modules_by_value() -> Iterator[None]:
    """The user's own modules, which no worker has installed."""
    installed = (sys.prefix, sys.base_prefix, site.getuserbase(), *site.getsitepackages())
    ours = tuple(f"{own_code.ROOT / package}/" for package in own_code.PACKAGES)
    known, local = cloudpickle.list_registry_pickle_by_value(), set()
    for module in list(sys.modules.values()):
        file, name = (getattr(module, "__dict__", {}).get(key) for key in ("__file__", "__name__"))
        is_local = str(file).endswith(".py") and not str(file).startswith((*installed, *ours))
        if is_local and name not in known and sys.modules.get(str(name)) is module:
            local.add(module)
    for module in local:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in local:
            cloudpickle.unregister_pickle_by_value(module)
