"""The words in which a rule speaks: the states of a tensor, and the ways to split an op.

A batch is cut into *shards* of neighbouring rows. A replica computes one shard, or with
micro-batches several in turn. Each tensor of the traced graph is then in one of these states.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from trainers.partition.graph import Node, Tensor
from trainers.partition.sizes import Shape, Size


@dataclass(frozen=True)
class Whole:
    """Every shard has all of the tensor."""


@dataclass(frozen=True)
class Rows:
    """Each shard has its own stretch of one axis, whose length is a multiple of the batch's rows.

    The axis may be several `blocks` on end, each split like that, as in a dilated convolution.
    A TensorList or an Optional is split as its elements are. They must all have that `length`.
    """

    axis: int
    length: Size | None = None
    blocks: int = 1


@dataclass(frozen=True)
class Partial:
    """Each shard has a tensor of the whole shape, and this reduction of them is the true one."""

    reduction: str = "Sum"


@dataclass(frozen=True)
class Private:
    """Each shard has something that can't be joined, such as cuDNN's workspace."""


State: TypeAlias = Whole | Rows | Partial | Private
WHOLE = Whole()
SUMMED = Partial()
PRIVATE = Private()


class Fact(NamedTuple):
    """What is known of a tensor before the graph runs. The shape and the value are the whole's."""

    shape: Shape | None
    state: State = WHOLE
    value: np.ndarray | None = None  # of a few integers, as sizes. An unknown one is None.
    is_data: bool = False  # It comes from the batch or from a random draw, and from no sum.
    origins: frozenset[Node] = frozenset()  # that made it, if it can't be gathered
    elements: frozenset[Tensor] | None = None  # all that may be in it, if it is such a list


@dataclass(frozen=True)
class Split:
    """One way in which an op can work on each shard alone. A number stands for `Rows(axis)`."""

    inputs: Mapping[int, int | State]  # by their place. The others are whole.
    outputs: int | State | tuple[int | State, ...]  # One that stands alone is for all outputs.
    # The inputs that spell a shape, each with its entry that counts the rows.
    shapes: Mapping[int, int] = field(default_factory=dict)
    # A function of on_shard.py that runs in place of the op.
    instead: partial[Any] | None = None
    # Most ops fail unless the split axes are equally long, or broadcast. This one doesn't.
    has_free_lengths: bool = False

    @property
    def axes(self) -> dict[int, int]:
        """The axis of each input that is split by rows."""
        return {place: axis for place, axis in self.inputs.items() if isinstance(axis, int)}

    def output(self, index: int) -> int | State:
        return self.outputs[index] if isinstance(self.outputs, tuple) else self.outputs


class Unknown(Exception):
    """A rule has asked for a rank or a value that only the running graph has."""


class Op(NamedTuple):
    """What a rule may ask about a node."""

    node: Node
    facts: Mapping[Tensor, Fact]  # of all tensors so far
    rows: Size  # in the batch
    wanted: State | None = None  # by a later op, of a list that this one makes

    def fact(self, place: int) -> Fact:
        return self.facts[self.node.inputs[place]]

    @property
    def places(self) -> range:
        return range(len(self.node.inputs))

    def shape(self, place: int = 0) -> Shape:
        shape = self.fact(place).shape
        if shape is None:
            raise Unknown
        return shape

    def rank(self, place: int = 0) -> int:
        return len(self.shape(place))

    def sizes(self, place: int = 0) -> list[Any]:
        """Return an input's entries, each a size or None."""
        value = self.fact(place).value
        if value is None:
            raise Unknown
        return value.ravel().tolist()

    def numbers(self, place: int) -> list[int]:
        """Return an input's entries, which must all be known."""
        numbers = self.sizes(place)
        if not all(isinstance(each, int) for each in numbers):
            raise Unknown
        return numbers

    def axes(self, place: int, rank: int) -> list[int]:
        """Return an input's entries as axes, counted from the front."""
        return [axis + rank if axis < 0 else axis for axis in self.numbers(place)]

    def attr(self, name: str) -> Any:
        return self.node.attr(name)
