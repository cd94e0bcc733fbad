"""What is known of a node's outputs, also after a branch, a loop or a list."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from trainers.partition import sizes
from trainers.partition.graph import Tensor
from trainers.partition.shapes import with_symbols
from trainers.partition.sizes import Shape, Size
from trainers.partition.states import PRIVATE, SUMMED, WHOLE, Fact, Op, State

# What is read from these lists and Optionals is always something that was put in.
EMPTY = ("EmptyTensorList", "OptionalNone")
PUTS = ("TensorListPushBack", "OptionalFromValue")
TAKES = ("TensorListPopBack", "OptionalGetValue")


def constant_fact(value: np.ndarray | None) -> Fact:
    assert value is not None
    return Fact(value.shape, WHOLE, value)


def output_facts(
    op: Op,
    states: Sequence[State],
    shapes: Sequence[Shape | None],
    values: Sequence[np.ndarray | None],
) -> list[Fact]:
    node = op.node
    inputs = [op.fact(place) for place in op.places]
    is_data = "Random" in node.type or any(each.is_data and each.state != SUMMED for each in inputs)
    origins = frozenset().union(*(each.origins for each in inputs)) or frozenset([node])

    facts = []
    for tensor, state, shape, value in zip(node.outputs, states, shapes, values, strict=True):
        if tensor.dtype == tf.variant:
            facts.append(
                Fact(shape, state, None, is_data or state != WHOLE, origins, _elements(op))
            )
            continue
        if node.type in TAKES and op.fact(0).elements:
            taken_shape, value = _taken_element(op)
            shape = shape if taken_shape is None else taken_shape
        if state == WHOLE:
            facts.append(Fact(shape, state, value, is_data and value is None))
        else:
            facts.append(
                Fact(shape, state, None, True, origins if state == PRIVATE else frozenset())
            )
    return facts


def join(tensor: Tensor, facts: Sequence[Fact], state: State, rows: Size) -> Fact:
    """Return what holds for a tensor that may be any of several, once it is in `state`."""
    elements = [fact.elements for fact in facts if fact.elements is not None]
    return Fact(
        _join_shapes(tensor, [fact.shape for fact in facts], rows),
        state,
        _common_value([fact.value for fact in facts]),
        any(fact.is_data for fact in facts),
        frozenset().union(*(fact.origins for fact in facts)),
        frozenset().union(*elements) if len(elements) == len(facts) else None,
    )


def is_same(one: Fact, other: Fact) -> bool:
    same_value = (one.value is None) == (other.value is None)
    return same_value and one._replace(value=None) == other._replace(value=None)


def _elements(op: Op) -> frozenset[Tensor] | None:
    """Return the tensors that may be in the list that an op gives, or None if that is unknown."""
    kind = op.node.type
    if kind in EMPTY:
        return frozenset()
    if kind == "OptionalFromValue":
        return frozenset(op.node.inputs) if len(op.places) == 1 else None
    before = op.fact(0).elements if kind in ("Identity", *PUTS, *TAKES) else None
    return before | {op.node.inputs[1]} if before is not None and kind in PUTS else before


def _taken_element(op: Op) -> tuple[Shape | None, np.ndarray | None]:
    """Return the shape and the value of what an op takes from a list, as far as they are known.

    A gradient's loop gets the forward loop's shapes this way. Only what is the same in every
    iteration is kept.
    """
    facts = [op.facts[tensor] for tensor in op.fact(0).elements or ()]
    shapes = {fact.shape for fact in facts}
    shape = shapes.pop() if len(shapes) == 1 else None
    value = _common_value([fact.value for fact in facts]) if facts else None
    output = op.node.outputs[-1]
    return (
        None if shape is None else with_symbols(output, list(map(_if_steady, shape))),
        None if value is None else np.array(np.frompyfunc(_if_steady, 1, 1)(value), object),
    )


def _if_steady(size: Size | None) -> Size | None:
    return size if size is not None and sizes.is_steady(size) else None


def _common_value(values: Sequence[np.ndarray | None]) -> np.ndarray | None:
    known = [value for value in values if value is not None]
    is_common = len(known) == len(values) and all(np.array_equal(known[0], each) for each in known)
    return known[0] if is_common else None


def _join_shapes(tensor: Tensor, shapes: Sequence[Shape | None], rows: Size) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) > 1:
        return None if tensor.shape is None else with_symbols(tensor, tensor.shape)
    joined = []
    for axis, lengths in enumerate(zip(*known, strict=True)):
        holds_rows = all(sizes.divides(rows, length) for length in lengths)
        other = sizes.symbol(id(tensor), axis) * (rows if holds_rows else 1)
        joined.append(lengths[0] if len(set(lengths)) == 1 else other)
    return tuple(joined)
