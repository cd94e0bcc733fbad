"""Whole Keras steps on simulated replicas, against the same trace on one device."""

import os
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from keras import layers, ops, optimizers

from tests.trainers.partition.simulated import Simulation, assert_all_close
from trainers.partition.schedule import Kind

WIDTH = 4


class Apply(layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.inner = layers.Dense(WIDTH, "tanh")
        self.inner.build((None, None, WIDTH))
        self.seeds = keras.random.SeedGenerator(5)
        self.memory = self.add_weight((), "zeros", trainable=False)

    def call(self, x):
        return x + self.function(self, x)

    def compute_output_shape(self, shape):
        return shape


def remembered(layer, x):
    layer.memory.assign(0.5 * layer.memory + ops.std(x))
    return layer.inner(x) * layer.memory


def shuffled(layer, x):
    order = ops.argsort(keras.random.uniform(ops.shape(x)[:1], seed=layer.seeds))
    return layer.inner(ops.take(x, order, axis=0))


def until_small(layer, x):
    """The rows decide together when it ends."""
    return tf.while_loop(
        lambda x: ops.max(ops.abs(x)) > 0.3,
        lambda x: [layer.inner(x) / 3],
        [x],
        maximum_iterations=3,
    )[0]


def doubled_batch(layer, x):
    both = layer.inner(ops.concatenate([x, -x]))
    return both[: ops.shape(x)[0]] * both[ops.shape(x)[0] :]


def among_rows(layer, x):
    scores = ops.einsum("itc,jtc->ij", x, layer.inner(x))
    return ops.einsum("ij,jtc->itc", ops.softmax(scores), x)


ROWS_APART = {  # Where these look across rows, a sum or a maximum over the replicas is enough.
    "cond": lambda layer, x: ops.cond(layer.memory < 1, lambda: layer.inner(x), lambda: -x),
    "switch": lambda layer, x: tf.switch_case(
        tf.cast(layer.memory, tf.int32), [lambda: layer.inner(x), lambda: x]
    ),
    "loop": lambda layer, x: tf.while_loop(
        lambda _: True, lambda x: [layer.inner(x)], [x], maximum_iterations=2
    )[0],
    "remat": lambda layer, x: keras.remat(layer.inner)(x),
    "noise": lambda layer, x: x * keras.random.normal(ops.shape(x), seed=layer.seeds),
    "function": lambda layer, x: tf.function(layer.inner)(x),
    "centre": lambda layer, x: layer.inner(x - ops.mean(x, axis=0)),
    "largest": lambda layer, x: layer.inner(x) / (1 + ops.max(ops.abs(x))),
    "remembered": remembered,
    "until small": until_small,
}
ROWS_MEET = {
    "roll": lambda layer, x: layer.inner(ops.roll(x, 1, axis=0)),
    "cumsum": lambda layer, x: ops.cumsum(layer.inner(x), axis=0) / 4,
    "sort": lambda layer, x: ops.sort(layer.inner(x), axis=0),
    "softmax": lambda layer, x: ops.softmax(layer.inner(x), axis=0),
    "last row": lambda layer, x: layer.inner(x)[-1],
    "map": lambda layer, x: tf.map_fn(ops.sin, layer.inner(x)),
    "chosen rows": lambda layer, x: ops.sum(layer.inner(tf.boolean_mask(x, x[:, 0, 0] > 0)), 0) / 4,
    "centre in a branch": lambda layer, x: ops.cond(
        ops.mean(x) > 0, lambda: layer.inner(x - ops.mean(x, 0)), lambda: ops.flip(x, 0)
    ),
    "shuffled": shuffled,
    "doubled batch": doubled_batch,
    "among rows": among_rows,
}
LAYERS = {
    "lstm": lambda: layers.LSTM(WIDTH, return_sequences=True),
    "gru": lambda: layers.Bidirectional(layers.GRU(WIDTH // 2, return_sequences=True, dropout=0.2)),
    "attention": lambda: SelfAttention(2, 2, dropout=0.1),
    "convolution": lambda: layers.Conv1D(WIDTH, 2, padding="causal"),
    "dilated": lambda: layers.Conv1D(WIDTH, 2, padding="causal", dilation_rate=2),
    "grouped": lambda: layers.Conv1D(WIDTH, 1, groups=2),
    "batch norm": lambda: layers.BatchNormalization(epsilon=0.1),
    "layer norm": lambda: layers.LayerNormalization(epsilon=0.1),
    "dropout": lambda: layers.Dropout(0.3),
}
LOSSES = {
    "mse": "mse",
    "dice": keras.losses.Dice(),
    "worst": lambda true, guess: ops.max(ops.abs(true - guess)),
    "pairs": lambda true, guess: ops.mean(ops.abs((guess - true)[:, None] - guess[None])),
    "top rows": lambda true, guess: ops.mean(ops.top_k(ops.ravel((true - guess) ** 2), 2)[0]),
}
OPTIMIZERS = {
    "sgd": lambda: optimizers.SGD(0.1, 0.5),
    "adam": lambda: optimizers.Adam(0.01, epsilon=1e-2, global_clipnorm=0.1),
    "accumulating": lambda: optimizers.SGD(0.1, gradient_accumulation_steps=2),
    "loss scale": lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.1)),
}


class SelfAttention(layers.MultiHeadAttention):
    def build(self, shape):
        super().build(shape, shape)

    def call(self, x, training=None):
        return super().call(x, x, training=training, use_causal_mask=True)

    def compute_output_shape(self, shape):
        return shape

    def compute_output_spec(self, x, training=None):
        return keras.KerasTensor(x.shape)


def twice_in_a_loop(model, data):
    tf.while_loop(lambda i: i < 2, lambda i: [i + 1, model.train_step(data)][:1], [0])
    return model.get_metrics_result()


def only_if_large(model, data):
    return tf.cond(
        ops.mean(data[0]) > 0, lambda: model.train_step(data), lambda: model.test_step(data)
    )


def adversarial(model, data):
    x, y = data
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = ops.mean((model(x) - y) ** 2)
    return model.train_step((x + tf.math.l2_normalize(tape.gradient(loss, x)), y))


STEPS = {
    "keras": keras.Model.train_step,
    "twice in a loop": twice_in_a_loop,
    "only if large": only_if_large,
    "adversarial": adversarial,
}


def batch_of(rows, length):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, length, WIDTH)).astype("float32")
    return [x, np.float32(x[..., :1] > 0)]


def traced_step(middle, loss="mse", optimizer="sgd", step="keras", shape=(None, None), xla=False):
    """Return a new model, and its step for batches of this many rows of this length."""
    keras.utils.set_random_seed(0)
    functions = ROWS_APART | ROWS_MEET
    hidden = [Apply(functions[name]) if name in functions else LAYERS[name]() for name in middle]
    ends = layers.Dense(WIDTH), layers.Dense(1, "sigmoid")
    model = keras.Sequential([keras.Input((None, WIDTH)), ends[0], *hidden, ends[1]])
    model.compile(OPTIMIZERS[optimizer](), LOSSES[loss], metrics=["binary_accuracy"])
    model._symbolic_build(data_batch=tuple(batch_of(2, 2)))

    function = tf.function(lambda *data: STEPS[step](model, data), autograph=False, jit_compile=xla)
    specs = tf.TensorSpec((*shape, WIDTH)), tf.TensorSpec((*shape, 1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some of Apply's weights get no gradient.
        return model, function.get_concrete_function(*specs)


def compare(middle, replicas=2, turns=1, rows=7, is_static=False, xla=False, **parts):
    """Train on some batches, with one trace and one rewrite for all. Returns the simulation."""
    shapes = [(rows, 3)] * 2 if is_static else [(rows, 3), (rows + 3, 2), (replicas * turns, 1)]
    options = {"shape": shapes[0] if is_static else (None, None), "xla": xla}
    reference, whole = traced_step(middle, **parts, **options)
    copies = (traced_step(middle, **parts, **options) for _ in range(replicas))
    models, functions = zip(*copies, strict=True)
    simulation = Simulation(functions, batch_of(*shapes[0]), [0, 0], rows, turns, is_compiled=xla)

    for shape in shapes:
        expected = whole(*map(tf.constant, batch_of(*shape)))
        for logs in simulation.run(batch_of(*shape), shape[0]):
            assert_all_close(logs, expected)
    for model in models:
        assert_all_close([v.value for v in model.variables], [v.value for v in reference.variables])
    return simulation


@settings(max_examples=int(os.environ.get("SKETCHRAY_PROGRAMS", 10)), phases=[Phase.generate])
@given(
    middle=st.lists(st.sampled_from([*ROWS_MEET, *ROWS_APART, *LAYERS]), min_size=1, max_size=3),
    loss=st.sampled_from(list(LOSSES)),
    optimizer=st.sampled_from(list(OPTIMIZERS)),
    step=st.sampled_from(["keras", *STEPS]),
    replicas=st.integers(2, 3),
    turns=st.sampled_from([1, 1, 2]),
    rows=st.integers(6, 9),
    is_static=st.booleans(),
)
def test_a_random_program_gives_what_one_device_gives(**drawn):
    compare(**drawn)


@pytest.mark.slow
@pytest.mark.parametrize("is_static", [True, False])
@pytest.mark.parametrize("name", [*ROWS_APART, *LAYERS])
def test_what_people_train_is_shared_without_gathering_a_row(name, is_static):
    assert compare([name], is_static=is_static, loss="dice").traffic.unshared == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ROWS_MEET)
def test_rows_that_meet_are_gathered_and_the_work_after_that_is_shared_again(name):
    simulation = compare([name], replicas=3)
    last_layer = [node for node in simulation.graph.nodes if node.type == "Sigmoid"]
    assert simulation.traffic.unshared and all(map(simulation.plan.is_shared, last_layer))


@pytest.mark.parametrize("step", ["twice in a loop", "only if large"])
def test_an_update_within_a_loop_or_a_branch_is_shared(step):
    simulation = compare(["dropout"], step=step)
    assert simulation.traffic.unshared == []
    assert Kind.OPENED in {stage.kind for stage in simulation.graphs[0].stages()}


def test_with_micro_batches_a_branch_that_updates_runs_once():
    assert compare(["cond"], step="only if large", turns=2, rows=6, is_static=True).traffic.unshared


@pytest.mark.slow
@pytest.mark.parametrize(
    ("middle", "loss", "is_static"),
    [(["lstm", "dropout"], "mse", False), (["batch norm", "cond", "noise"], "dice", True)],
)
def test_xla_compiles_all_that_lies_between_the_exchanges(middle, loss, is_static):
    stages = compare(middle, loss=loss, is_static=is_static, xla=True).graphs[0].stages()
    assert {stage.kind for stage in stages} == {Kind.COMPILED, Kind.EXCHANGE}


@pytest.mark.slow
def test_a_loop_whose_lists_outlast_an_exchange_runs_beside_xla():
    stages = compare(["gru"], loss="dice", is_static=True, xla=True).graphs[0].stages()
    loops = [stage.kind for stage in stages for node in stage.nodes if "While" in node.type]
    assert set(loops) == {Kind.PLAIN} and stages[-1].kind == Kind.COMPILED


def test_a_batch_with_fewer_rows_than_replicas_is_computed_whole():
    simulation = compare(["centre", "dropout"], replicas=3, rows=1, is_static=True)
    assert simulation.traffic.exchanges == 0
