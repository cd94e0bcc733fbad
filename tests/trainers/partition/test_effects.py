"""What a shared graph sends, and what it does only once."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.trainers.partition.simulated import Simulation, assert_all_close
from trainers.partition import rules
from trainers.partition.schedule import Kind

X = np.random.default_rng(0).random((6, 8), np.float32)


def shared(function, x=X, replicas=2, turns=1, xla=False, **options):
    def trace():
        return tf.function(lambda x: function(x), jit_compile=xla).get_concrete_function(x)

    functions = [trace() for _ in range(replicas)]
    return Simulation(functions, [x], [0], len(x), turns, is_compiled=xla, **options)


def test_python_is_called_once_with_all_rows_and_every_replica_gets_its_answer():
    calls = []

    def noisy(x):
        calls.append(x.shape)
        return x + np.random.rand(*x.shape).astype("float32")

    simulation = shared(lambda x: 2 * tf.numpy_function(noisy, [x], tf.float32), replicas=3)
    first, *others = simulation.run([X], len(X))
    assert calls == [X.shape]
    assert_all_close(others, [first, first], rtol=0, atol=0)


def test_a_file_is_written_once(tmp_path):
    def step(x):
        tf.print(tf.reduce_sum(x), output_stream=f"file://{tmp_path}/sums.txt")
        return x

    shared(step).run([X], len(X))
    assert np.loadtxt(tmp_path / "sums.txt") == pytest.approx(X.sum())


@pytest.mark.parametrize("xla", [False, True])
def test_replicas_agree_on_numbers_that_have_no_seed(xla):
    tf.random.set_seed(None)
    simulation = shared(lambda x: [tf.random.uniform([]), tf.random.uniform([]), x], xla=xla)
    one, other = simulation.run([X], len(X))
    assert one[0] == other[0] != one[1] == other[1]


def test_replicas_give_the_same_draws_to_the_same_iterations():
    simulation = shared(lambda x: tf.map_fn(lambda row: row * tf.random.uniform([]), x))
    (loop,) = (n for s in simulation.graphs[0].stages() for n in s.nodes if "While" in n.type)
    assert loop.attr("parallel_iterations") == 1


def test_replicas_whose_whole_values_differ_still_take_the_same_branch():
    def trace(drifted):
        def step(x):
            return tf.cond(drifted > 1, lambda: tf.sin(tf.reduce_sum(x)), lambda: 0.0)

        return tf.function(step).get_concrete_function(X)

    functions = [trace(tf.Variable(value)) for value in (1.0, 1.000001)]
    assert Simulation(functions, [X], [0], len(X)).run([X], len(X)) == [0, 0]


def test_empty_integers_keep_their_rank_and_unlike_shapes_compare_as_a_scalar():
    def step(x, other):
        return tf.concat([tf.zeros((0, 8), tf.int32), tf.cast(9 * x, tf.int32)], 0), x == other

    traced = tf.function(step).get_concrete_function(
        tf.TensorSpec((6, 8)), tf.TensorSpec((None, 8))
    )
    (found, _) = Simulation([traced] * 2, [X, X[:4]], [0, None], 6).run([X, X[:4]], 6)
    assert_all_close(found, traced(X, X[:4]))


def test_a_failed_assertion_still_fails():
    def step(x):
        tf.debugging.assert_less(x, 0.9)
        return x

    with pytest.raises(tf.errors.InvalidArgumentError, match="x < y"):
        shared(step).run([X], len(X))


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.bool, tf.int8, tf.uint64, tf.complex64])
def test_any_type_of_number_is_gathered_exactly(dtype):
    def step(x):
        return tf.reverse(tf.cast(tf.round(3 * x), dtype), [0])

    for found in shared(step).run([X], len(X)):
        assert found.dtype == dtype and np.array_equal(found, step(X))


def test_a_replica_draws_only_its_own_rows_of_a_large_mask():
    x = np.ones((6, rules.LARGE_DRAW), np.float32)
    simulation = shared(lambda x: keras.random.dropout(x, 0.5, seed=1), x)
    assert_all_close(simulation.run([x], 6)[1], keras.random.dropout(x, 0.5, seed=1), 0, 0)
    (draw,) = (n for s in simulation.graphs[1].stages() for n in s.nodes if n.type in rules.DRAWS)
    assert draw.inputs[0].node.type != "Const"  # as the whole mask's shape is


def test_lora_sends_its_adapters_and_not_its_kernel():
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((8,)), keras.layers.Dense(200, use_bias=False, lora_rank=1)]
    )
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_weights)
    weights = [each.value for each in model.trainable_weights + model.optimizer.variables]
    traffic = shared(lambda x: model.train_step((x, tf.tile(x, [1, 25]))), weights=weights).traffic
    assert traffic == (4 * (8 + 200), 4, 1, [])


def test_text_stays_whole_and_its_tokens_are_split_again():
    texts = np.array(["a b", "b", "b a a", "c"], object)
    vectorize = keras.layers.TextVectorization(vocabulary=["a", "b"], output_sequence_length=3)

    def step(texts):
        return tf.reduce_sum(tf.cast(vectorize(texts), tf.float32) @ X[:3])

    traced = tf.function(step).get_concrete_function(tf.TensorSpec([None], tf.string))
    simulation = Simulation([traced] * 2, [texts], [0], rows=4)
    assert simulation.traffic == (0, 4, 1, [])
    assert_all_close(simulation.run([texts[1:]], 3)[0], step(texts[1:]))


def test_ctc_whose_loops_are_of_an_older_kind_is_right():
    def step(x):
        logits = tf.reshape(x, [6, 2, 4])
        loss = tf.reduce_sum(keras.losses.ctc(np.ones((6, 1)), logits))
        return loss, tf.gradients(loss, x)

    assert_all_close(shared(step).run([X], len(X))[1], tf.function(step)(X))


def test_micro_batches_run_one_after_another_and_share_one_exchange():
    stages = shared(lambda x: tf.reduce_sum(tf.sin(x)), turns=3).graphs[0].stages()
    sines = [stage.turn for stage in stages for node in stage.nodes if node.type == "Sin"]
    assert sines == [0, 1, 2] and sum(stage.kind == Kind.EXCHANGE for stage in stages) == 1
