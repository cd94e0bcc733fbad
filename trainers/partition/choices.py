"""Choose how one node runs, among the splits whose axes surely hold whole rows of the batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from trainers.partition import sizes
from trainers.partition.graph import Tensor
from trainers.partition.rules import HEAVY
from trainers.partition.shapes import input_length, split_length
from trainers.partition.sizes import Shape
from trainers.partition.states import PRIVATE, WHOLE, Op, Rows, Split, State


@dataclass(frozen=True)
class Choice:
    """How a node runs: the state that each input must have, and the state of each output."""

    inputs: tuple[State, ...]
    outputs: tuple[State, ...]
    split: Split | None = None

    @classmethod
    def whole(cls, op: Op) -> "Choice":
        return cls((WHOLE,) * len(op.node.inputs), (WHOLE,) * len(op.node.outputs))


def choice_for(op: Op, split: Split, shapes: Sequence[Shape | None]) -> Choice | None:
    """Return the states of a split, or None if it might be wrong. `shapes` are the outputs'."""
    node = op.node
    made = {out: axis for out in node.outputs if isinstance(axis := split.output(out.index), int)}
    tensors = [*(node.inputs[place] for place in split.axes), *made]
    if not all(map(_can_be_split, tensors)):
        return None

    length = split_length(op, split)
    lengths = [input_length(op, place, axis) for place, axis in split.axes.items()]
    states = [(op.fact(place).state, axis) for place, axis in split.axes.items()]
    in_place = [state for state, axis in states if isinstance(state, Rows) and state.axis == axis]
    is_split = bool(in_place)
    blocks = next((each.blocks for each in (*in_place, op.wanted) if isinstance(each, Rows)), 1)
    if any(tensor.dtype == tf.variant for tensor in tensors):
        # A list's elements may differ in length, but those of a split list must not.
        is_valid = length is not None and sizes.divides(op.rows, length) and sizes.is_steady(length)
        is_valid = is_valid and all(each in (None, length) for each in lengths)
    elif split.has_free_lengths:
        new = [shape[made[out]] if shape else None for out, shape in zip(made, shapes, strict=True)]
        unproven = new if is_split else new + lengths
        is_valid = all(each is not None and sizes.divides(op.rows, each) for each in unproven)
        is_valid = is_valid and (blocks == 1 or new == lengths)
    else:
        is_valid = is_split or (length is not None and sizes.divides(op.rows, length))

    def state(tensor: Tensor, given: int | State) -> State:
        if not isinstance(given, int):
            return given
        return Rows(given, length if tensor.dtype == tf.variant else None, blocks)

    inputs = tuple(state(node.inputs[place], split.inputs.get(place, WHOLE)) for place in op.places)
    is_valid = is_valid or not tensors
    lacks_private = any(inputs[place] == PRIVATE != op.fact(place).state for place in op.places)
    if lacks_private or not is_valid:
        return None
    outputs = tuple(state(each, split.output(each.index)) for each in node.outputs)
    return Choice(inputs, outputs, split)


def best_choice(op: Op, choices: Sequence[Choice]) -> Choice | None:
    """Return the one that leaves the most of its inputs as they are, or None if none leaves any.

    A new list is split if a later op wants that, and whole data is split again for a heavy op.
    """

    def kept(choice: Choice) -> int:
        places = (p for p in op.places if op.fact(p).state == choice.inputs[p] != WHOLE)
        return sum(1 + sizes.typical(sizes.product(op.fact(p).shape or ())) for p in places)

    def splits_data(choice: Choice) -> bool:
        cut = [place for place in op.places if choice.inputs[place] != WHOLE]
        return bool(cut) and all(op.fact(place).is_data for place in cut)

    if op.wanted == WHOLE:
        return None
    if op.wanted:
        return next((each for each in choices if op.wanted in each.outputs), None)
    if any(map(kept, choices)):
        return max(choices, key=kept)
    return next(filter(splits_data, choices), None) if op.node.type in HEAVY else None


def _can_be_split(tensor: Tensor) -> bool:
    """Text can't be summed, so it couldn't be gathered again."""
    dtype = tensor.dtype
    is_number = dtype.is_floating or dtype.is_integer or dtype.is_complex or dtype.is_bool
    return is_number or dtype == tf.variant
