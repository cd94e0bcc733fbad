"""The shapes of a node's outputs, where the trace has left lengths unknown.

A length that stays unknown gets a symbol of its own. That is always safe, but no rule can then tell
that the axis holds the batch's rows.
"""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from trainers.partition import sizes
from trainers.partition.folding import reduced_axes
from trainers.partition.graph import Tensor
from trainers.partition.sizes import Shape, Size
from trainers.partition.states import Op, Rows, Split, Unknown

Lengths = Sequence[Size | None]


def output_shapes(op: Op, splits: Sequence[Split]) -> list[Shape | None]:
    """Return what TensorFlow knows of them, with what the op's splits and `SHAPES` add to that."""
    return [_output_shape(op, splits, output) for output in op.node.outputs]


def with_symbols(tensor: Tensor, lengths: Lengths) -> Shape:
    """Return a tensor's shape, with a symbol for each length that is None."""
    numbered = enumerate(lengths)
    return tuple(sizes.symbol(id(tensor), axis) if n is None else n for axis, n in numbered)


def input_length(op: Op, place: int, axis: int) -> Size | None:
    """Return the length of an input's axis, or of a list's elements' if those are split."""
    fact = op.fact(place)
    if op.node.inputs[place].dtype == tf.variant:
        return fact.state.length if isinstance(fact.state, Rows) else None
    return fact.shape[axis] if fact.shape else sizes.symbol(id(op.node.inputs[place]), axis)


def split_length(op: Op, split: Split) -> Size | None:
    """Return the length that a split's axes have in common, if it is known."""
    lengths = [input_length(op, place, axis) for place, axis in split.axes.items()]
    if isinstance(op.wanted, Rows) and not lengths:
        return op.wanted.length
    for place, entry in split.shapes.items():
        spelled = op.fact(place).value
        if spelled is not None and spelled.ndim == 1 and entry < len(spelled):
            unknown = sizes.symbol(id(op.node.inputs[place]), -1 - entry)
            lengths.append(unknown if spelled[entry] is None else spelled[entry])
    return sizes.broadcast(each for each in lengths if each is not None and each != -1)


def _output_shape(op: Op, splits: Sequence[Split], output: Tensor) -> Shape | None:
    traced = output.shape
    if traced is not None and None not in traced:
        return with_symbols(output, traced)
    try:
        inferred = SHAPES[op.node.type](op) if op.node.type in SHAPES else None
    except Unknown:
        inferred = None
    ranked = inferred if traced is None else traced
    if ranked is None or output.dtype == tf.variant:
        return None

    lengths = dict(enumerate(inferred or ()))
    for split in (each for each in splits if not each.has_free_lengths):
        axis = split.output(output.index)
        if isinstance(axis, int):
            lengths[axis] = split_length(op, split) or lengths.get(axis)
    lengths |= {axis: length for axis, length in enumerate(traced or ()) if length is not None}
    return with_symbols(output, [lengths.get(axis) for axis in range(len(ranked))])


def reshaped(op: Op) -> Shape:
    """Return the shape that a Reshape gives."""
    spelled = op.sizes(1)
    if -1 in spelled and None not in spelled and op.fact(0).shape is not None:
        others = sizes.product(size for size in spelled if size != -1)
        spelled[spelled.index(-1)] = sizes.quotient(sizes.product(op.shape()), others)
    return with_symbols(op.node.outputs[0], [None if size == -1 else size for size in spelled])


def _concatenated(op: Op) -> Lengths:
    *joined, last = op.places
    (axis,) = op.axes(last, op.rank())
    total: Size | None = 0
    for place in joined:
        total = None if total is None else sizes.add(total, op.shape(place)[axis])
    return [total if each == axis else None for each in range(op.rank())]


def _summed(op: Op) -> Lengths:
    reduced, kept = reduced_axes(op)
    lengths = dict.fromkeys(reduced, 1) | {axis: op.shape()[axis] for axis in kept}
    if op.attr("keep_dims"):
        return [lengths.get(axis) for axis in range(op.rank())]
    if len(lengths) < op.rank():
        raise Unknown
    return [lengths[axis] for axis in kept]


def _with_rows(op: Op, rows: Size | None) -> Lengths:
    return [rows, *[None] * (op.rank() - 1)]


def _padded_rows(op: Op) -> Lengths:
    """TextVectorization makes its words dense with this op. So a model of text is split again."""
    has_row_count = op.node.attrs["row_partition_types"].list.s[0] == b"FIRST_DIM_SIZE"
    rank = len(op.node.outputs[0].shape or ())
    if not (has_row_count and rank and op.numbers(0)[:1] == [-1]):
        raise Unknown
    return [*op.sizes(3), *[None] * (rank - 1)]


# For the ops whose splits don't tell all lengths. An output of a lower rank takes the first ones.
SHAPES: dict[str, Callable[[Op], Lengths]] = {
    **dict.fromkeys(("BiasAdd", "Cumsum", "LogSoftmax", "ReverseV2", "Roll", "Softmax"), Op.shape),
    **dict.fromkeys(("SparseSoftmaxCrossEntropyWithLogits", "ReverseSequence"), Op.shape),
    **dict.fromkeys(("StaticRegexReplace", "StringLower", "StringStrip"), Op.shape),
    **dict.fromkeys(("StringToHashBucketFast", "StringToHashBucketStrong", "AsString"), Op.shape),
    **dict.fromkeys(("RandomStandardNormal", "RandomUniform", "RandomUniformInt"), Op.sizes),
    **dict.fromkeys(("StatelessRandomNormalV2", "StatelessRandomUniformV2"), Op.sizes),
    **dict.fromkeys(("StatelessRandomUniformIntV2", "StatelessTruncatedNormalV2"), Op.sizes),
    "ConcatV2": _concatenated,
    "LookupTableFindV2": lambda op: [*op.shape(1), *[None] * op.rank(2)],
    "RaggedTensorToTensor": _padded_rows,
    "Range": lambda op: op.sizes(1) if op.numbers(0) + op.numbers(2) == [0, 1] else [None],
    "Reshape": reshaped,
    "SoftmaxCrossEntropyWithLogits": lambda op: [
        sizes.broadcast(pair) for pair in zip(op.shape(0), op.shape(1), strict=False)
    ],
    "SpaceToBatchND": lambda op: _with_rows(op, op.shape()[0] * math.prod(op.numbers(1))),
    "BatchToSpaceND": lambda op: _with_rows(
        op, sizes.quotient(op.shape()[0], math.prod(op.numbers(1)))
    ),
    "Sum": _summed,
}
