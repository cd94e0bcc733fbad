"""An outline of a compiled model, by which `resume=True` tells whether it has been edited.

Building the same model again gives the same outline, in any process, and so does training it.
`get_config` can't serve: it has numbered names and drawn seeds, and a user's class may lack it.
"""

import functools
import inspect
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import keras
import numpy as np
import tensorflow as tf

MOST_DEPTH = 8  # A user's objects may refer to each other.
_LIBRARIES = ("abc", "builtins", "keras", "numpy", "tensorflow")
_PLAIN = (str, bytes, int, float, type(None))
# Keras keeps these settings under other names than those of their parameters.
_RENAMED = {"_user_loss", "_user_loss_weights", "_fn_kwargs"}
_NUMBERS = (int, float, np.ndarray, np.generic, tf.Tensor)


class _Rates(NamedTuple):
    given: float  # by the user
    left: float  # in the optimizer, by a run


_rates: WeakKeyDictionary[keras.Optimizer, _Rates] = WeakKeyDictionary()


def outline_of(model: keras.Model) -> list[Any]:
    """Return the classes, settings and own code of its layers, losses and optimizers."""
    return [
        (_settings(layer, MOST_DEPTH), layer.compute_dtype) for layer in model._flatten_layers()
    ]


def array_checksum(array: np.ndarray, start: int = 0) -> int:
    """Return the CRC-32 of its values, continued from `start`."""
    if array.dtype == object:  # It holds only the addresses of its strings.
        return zlib.crc32(repr(array.tolist()).encode(), start)
    return zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, start)


@contextmanager
def keeping_the_outline(optimizers: list[keras.Optimizer]) -> Iterator[None]:
    """A learning rate that changes within the block is a callback's doing, and no edit."""
    given = {each: _rate_as_given(each) for each in optimizers if _has_a_plain_rate(each)}
    yield
    for optimizer, rate in given.items():
        _rates[optimizer] = _Rates(given=rate, left=float(optimizer._learning_rate))


def _has_a_plain_rate(value: Any) -> bool:
    return isinstance(value, keras.Optimizer) and not callable(value._learning_rate)


def _rate_as_given(optimizer: keras.Optimizer) -> float:
    rate = float(optimizer._learning_rate)
    known = _rates.get(optimizer)
    return known.given if known and known.left == rate else rate


def _outline(value: Any, depth: int) -> Any:
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, _NUMBERS):
        return array_checksum(np.asarray(tf.get_static_value(value)))
    if isinstance(value, tf.DType):
        return value.name
    if not depth or isinstance(value, keras.Layer):  # Each layer has an entry of its own.
        return type(value).__name__
    if isinstance(value, Mapping):
        return [(_outline(key, 0), _outline(each, depth - 1)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return [_outline(each, depth - 1) for each in value]
    if isinstance(value, FunctionType):
        return value.__name__, _code(value)
    if isinstance(value, functools.partial):
        return _outline([value.func, value.args, value.keywords], depth - 1)
    return _settings(value, depth - 1)


def _settings(value: Any, depth: int) -> Any:
    """Return its class, its own methods' code, and what it keeps of its constructor's arguments."""
    classes = type(value).__mro__
    constructors = filter(inspect.isfunction, (vars(each).get("__init__") for each in classes))
    parameters = {name for each in constructors for name in inspect.signature(each).parameters}
    attributes = getattr(value, "__dict__", {})
    if _is_from_a_library(type(value)):  # Its tensors are state, such as what `adapt` has found.
        attributes = {name: each for name, each in attributes.items() if not tf.is_tensor(each)}
    kept = {
        name: _outline(each, depth)
        for name, each in attributes.items()
        if _is_a_setting(name, parameters) or isinstance(each, keras.Optimizer | keras.Loss)
    }
    if _has_a_plain_rate(value):
        kept["_learning_rate"] = _rate_as_given(value)
    methods = [
        _code(member)
        for each in classes
        for member in vars(each).values()
        if isinstance(member, FunctionType)
    ]
    return type(value).__name__, sorted(kept.items()), list(filter(None, methods))


def _is_a_setting(name: str, parameters: set[str]) -> bool:
    differs_each_time = name.endswith(("name", "names", "seed"))
    return name in _RENAMED or (name.removeprefix("_") in parameters and not differs_each_time)


def _code(function: FunctionType) -> Any:
    """Return what a user's function does, without its comments and lines. None for a library's."""
    if _is_from_a_library(function):
        return None
    code = function.__code__
    return code.co_code, code.co_names, _outline(code.co_consts, 1), _bound_numbers(function)


def _bound_numbers(function: FunctionType) -> list[Any]:
    """Return the numbers among its defaults and in its closure, as for `focal_loss(gamma=2)`."""
    bound = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The enclosing function hasn't set that variable.
            bound.append(cell.cell_contents)
    return [_outline(each, 0) for each in tf.nest.flatten(bound) if isinstance(each, _NUMBERS)]


def _is_from_a_library(definition: type | FunctionType) -> bool:
    return str(definition.__module__).partition(".")[0] in _LIBRARIES
