"""Each rule, for random shapes, axes and numbers of replicas, against the whole op."""

import itertools
import os
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.trainers.partition import cases
from tests.trainers.partition.simulated import Simulation, assert_all_close
from trainers.partition import on_shard, rules, sizes
from trainers.partition.graph import SHARD_MEANS, AttrValue
from trainers.partition.rewrite import Rewriter
from trainers.partition.states import SUMMED

EXAMPLES = int(os.environ.get("SKETCHRAY_RULE_EXAMPLES", 4))
MOST_VARIANTS = 4
SLOW = ("elementwise", "loops")
CUDNN = {"CudnnRNNV3", "CudnnRNNBackpropV3"}


def test_every_rule_has_a_case():
    covered = set().union(*(ops for ops, _ in cases.CASES.values()))
    assert covered | CUDNN | {SHARD_MEANS} == set(rules.RULES)


def with_gradients(function, arguments):
    """Return the function's outputs, and the gradient of a sum of them for each argument."""
    floats = [each for each in arguments if each.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(floats)
        outputs = tf.nest.flatten(function(*arguments))
        real = [tf.cast(each, tf.float32) for each in outputs if each.dtype.is_floating]
        loss = sum((tf.reduce_sum(tf.sin(each)) for each in real), tf.constant(0.0))
    gradients = tape.gradient(loss, floats)
    return outputs + [tf.convert_to_tensor(each) for each in gradients if each is not None]


def variants(arrays, draw):
    """Return some ways to split the arrays: an axis or None for each."""
    options = [
        [None, *(axis for axis, length in enumerate(each.shape) if length % draw.rows == 0)]
        for each in arrays
    ]
    _, *ways = itertools.product(*options)
    first_axes = [way for way in ways if set(way) <= {0, None}][-1:]
    others = [ways[place] for place in draw.rng.permutation(len(ways))]
    return list(dict.fromkeys(first_axes + others))[:MOST_VARIANTS]


def compare(case, seed, replicas, rows, is_static, ways=None):
    """Share one graph that has a copy of the case for each variant, and return its plan."""
    draw = cases.Draw(seed, rows)
    function, *arrays = case(draw)
    ways = ways or variants(arrays, draw)
    axes = [axis for way in ways for axis in way]
    all_arrays = arrays * len(ways)

    def spec(array, split_axis):
        hidden = () if is_static else (split_axis, draw.choice(None, None, 0, 1))
        shape = [None if axis in hidden else length for axis, length in enumerate(array.shape)]
        return tf.TensorSpec(shape, array.dtype)

    def copies(*tensors):
        starts = range(0, len(tensors), len(arrays))
        return [with_gradients(function, tensors[each : each + len(arrays)]) for each in starts]

    specs = map(spec, all_arrays, axes)
    traced = tf.function(copies, autograph=False).get_concrete_function(*specs)
    expected = traced(*map(tf.constant, all_arrays))
    simulation = Simulation([traced] * replicas, all_arrays, axes, rows)
    for found in simulation.run(all_arrays, rows):
        assert_all_close(found, expected)

    # The lengths that the plan claims to know are the true ones.
    plan = simulation.plan
    for tensor, output in zip(simulation.graph.outputs, tf.nest.flatten(expected), strict=True):
        for claimed, length in zip(plan.facts[tensor].shape or (), output.shape, strict=False):
            assert not sizes.is_steady(claimed) or sizes.typical(claimed) == length
    return plan


def split_ops(plan):
    remade = {tensor.node.type for tensor, ways in plan.remakes.items() if ways}
    return remade | {node.type for node, choice in plan.choices.items() if choice.split}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in cases.CASES]
)
def test_the_shared_op_equals_the_whole_one(name):
    ops, case = cases.CASES[name]
    seen = set()

    @settings(max_examples=EXAMPLES, phases=[Phase.generate])
    @given(st.integers(0, 2**32), st.integers(2, 4), st.integers(0, 3), st.booleans())
    def holds(seed, replicas, spare_rows, is_static):
        seen.update(split_ops(compare(case, seed, replicas, replicas + spare_rows, is_static)))

    holds()
    for seed in range(20):  # A few examples may all have missed one of the ops.
        if ops <= seen:
            break
        seen.update(split_ops(compare(case, seed, 2, 5, is_static=seed % 2 == 0)))
    assert not ops - seen


@pytest.mark.parametrize(("replicas", "rows", "is_static"), [(2, 5, True), (3, 7, False)])
def test_partial_sums_pass_through_linear_ops_and_no_others(replicas, rows, is_static):
    plan = compare(cases.linear, rows, replicas, rows, is_static, ways=[(0, None)])
    taking = {node.type for node, choice in plan.choices.items() if SUMMED in choice.inputs}
    assert taking == {*rules.LINEAR, *rules.SHAPE_ONLY}


@pytest.mark.parametrize("axis", [0, None])
@pytest.mark.parametrize(("replicas", "rows", "per_row"), [(2, 5, 1), (3, 7, 1), (3, 7, 2)])
def test_shard_means_are_each_shards_own_if_the_rows_are_the_batchs(replicas, rows, per_row, axis):
    def function(_, x, upstream):
        means = on_shard.shard_means(x)
        return means, tf.gradients(means, x, upstream)[0]

    draw = cases.Draw(0, rows)
    arrays = [draw.floats(rows), *(draw.floats(rows * per_row, 3) for _ in range(2))]
    traced = tf.function(function).get_concrete_function(*map(tf.constant, arrays))
    ends = [rows * each // replicas for each in range(1, replicas) if per_row == 1]
    expected = [
        np.concatenate([part.mean(0) + 0 * part for part in np.split(each, ends)])
        for each in arrays[1:]
    ]
    for found in Simulation([traced] * replicas, arrays, [0, axis, axis], rows).run(arrays, rows):
        assert_all_close(found, expected)


def recurrent_stand_in(x, h, c, params, lengths, is_lstm, time_major):
    """It has the shapes that cuDNN's op documents, and keeps each row to itself as that does."""
    steps = x if time_major else tf.transpose(x, [1, 0, 2])
    valid = tf.cast(tf.range(tf.shape(steps)[0])[:, None] < lengths, tf.float32)[..., None]
    outputs = tf.tanh(tf.cumsum(steps * params) + h + c) * valid
    last = tf.reduce_sum(outputs, 0, keepdims=True)
    outputs = outputs if time_major else tf.transpose(outputs, [1, 0, 2])
    return outputs, last, last**2 if is_lstm else tf.constant(0.0)


def standing_in_for_cudnn(is_lstm, time_major, kept):
    """Have rewritten graphs call stand-ins for cuDNN's ops, which a CPU has no kernel for."""

    def forward(*inputs):
        reserve = tf.reshape(inputs[0], [-1])
        return *recurrent_stand_in(*inputs, is_lstm, time_major), reserve, tf.zeros(1, tf.int8)

    def backward(x, h, c, params, lengths, y, yh, yc, dy, dh, dc, reserve, host):
        x = tf.reshape(reserve, tf.shape(x))
        outputs = recurrent_stand_in(x, h, c, params, lengths, is_lstm, time_major)
        return tf.gradients(outputs, [x, h, c, params], [dy, dh, dc])

    def rewrite(self, graph):
        own = real_rewrite(self, graph)
        for node in (each for each in own.nodes if each.type in CUDNN):
            function = tf.function(forward if node.type == "CudnnRNNV3" else backward)
            specs = [tf.TensorSpec(None, each.dtype) for each in node.inputs]
            kept.append(function.get_concrete_function(*specs))
            types = {"Tin": node.inputs, "Tout": node.outputs}
            node.type = "PartitionedCall"
            node.attrs = {"f": AttrValue(func={"name": kept[-1].name})} | {
                name: AttrValue(list={"type": [each.dtype.as_datatype_enum for each in tensors]})
                for name, tensors in types.items()
            }
        return own

    real_rewrite = Rewriter.rewrite
    return mock.patch.object(Rewriter, "rewrite", rewrite)


@pytest.mark.parametrize("time_major", [True, False])
@pytest.mark.parametrize("mode", ["lstm", "gru"])
def test_cudnn_takes_each_shards_rows_and_keeps_its_workspace(mode, time_major):
    is_lstm = mode == "lstm"
    draw = cases.Draw(0, rows := 5)
    x = draw.floats(rows, 4, 3).swapaxes(0, int(time_major))
    arrays = [x, draw.floats(1, rows, 3), draw.floats(3), draw.integers(5, rows)]

    def by_cudnn(x, h, params, lengths):
        return tf.raw_ops.CudnnRNNV3(
            input=x,
            input_h=h,
            input_c=2 * h if is_lstm else 0,
            params=params,
            sequence_lengths=lengths,
            rnn_mode=mode,
            time_major=time_major,
        )[: 2 + is_lstm]

    def by_the_stand_in(x, h, params, lengths):
        c = 2 * h if is_lstm else 0.0
        return recurrent_stand_in(x, h, c, params, lengths, is_lstm, time_major)[: 2 + is_lstm]

    tensors = list(map(tf.constant, arrays))
    traced = tf.function(lambda *each: with_gradients(by_cudnn, each)).get_concrete_function(
        *tensors
    )
    with standing_in_for_cudnn(is_lstm, time_major, kept=[]):
        simulation = Simulation([traced] * 2, arrays, [int(time_major), 1, None, 0], rows)
        for found in simulation.run(arrays, rows):
            assert_all_close(found, with_gradients(by_the_stand_in, tensors))
    assert split_ops(simulation.plan) >= CUDNN and not simulation.traffic.unshared
