"""Parts from which the tests put Keras programs together."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops, optimizers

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


def model_of(middle, loss="mse", optimizer="sgd"):
    keras.utils.set_random_seed(0)
    functions = ROWS_APART | ROWS_MEET
    hidden = [Apply(functions[name]) if name in functions else LAYERS[name]() for name in middle]
    ends = layers.Dense(WIDTH), layers.Dense(1, "sigmoid")
    model = keras.Sequential([keras.Input((None, WIDTH)), ends[0], *hidden, ends[1]])
    model.compile(OPTIMIZERS[optimizer](), LOSSES[loss], metrics=["binary_accuracy"])
    model._symbolic_build(data_batch=tuple(batch_of(2, 2)))
    return model
