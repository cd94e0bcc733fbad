"""Programs drawn at random, on two workers, against Keras's own `fit`.

SKETCHRAY_FIT_PROGRAMS sets how many are drawn.
"""

import os
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from keras import callbacks, layers, losses, ops, optimizers

from tests.trainers.fit.against_keras import compare

CLASSES, LENGTH = 3, 4


def contrastive(true, guess):
    """Every row is compared with every other."""
    similar = ops.cast(ops.equal(true[:, None], true[None, :]), "float32")
    return ops.mean((ops.einsum("itc,jtc->ijt", guess, guess) - similar) ** 2)


class Highest(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="highest")
        self.value = self.add_variable((), "zeros")

    def update_state(self, true, guess, sample_weight=None):
        self.value.assign(ops.maximum(self.value, ops.max(guess)))

    def result(self):
        return self.value + 0  # Given the variable itself, Keras would read it after validating.


class Centre(layers.Layer):
    def call(self, x):
        return x - ops.mean(x, axis=0) / 2


class Shrink(callbacks.Callback):
    def on_train_batch_end(self, batch, logs):
        kernel = self.model.layers[-1].kernel
        kernel.assign(kernel * (0.9 if logs["loss"] > 0 else 1))

    def on_epoch_end(self, epoch, logs):
        logs["kernel"] = float(ops.sum(self.model.layers[-1].kernel))


class Slices(keras.utils.PyDataset):
    def __init__(self, batches):
        super().__init__()
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]


LOSSES = {
    "crossentropy": losses.SparseCategoricalCrossentropy,
    "ignoring": partial(losses.SparseCategoricalCrossentropy, ignore_class=1),
    "summed": partial(losses.SparseCategoricalCrossentropy, reduction="sum"),
    "by weight": partial(losses.SparseCategoricalCrossentropy, reduction="mean_with_sample_weight"),
    "contrastive": lambda: contrastive,
}
MIDDLES = {
    "batch norm": layers.BatchNormalization,
    "synchronized": partial(layers.BatchNormalization, synchronized=True),
    "dropout": partial(layers.Dropout, 0.3),
    "noise": partial(layers.GaussianNoise, 0.1),
    "centre": Centre,
    "regularized": partial(layers.Dense, 5, "tanh", kernel_regularizer="l2"),
    "activity": partial(layers.ActivityRegularization, l2=0.01),
}
OPTIMIZER_OPTIONS = {
    "clipnorm": 0.1,
    "use_ema": True,
    "weight_decay": 0.1,
    "gradient_accumulation_steps": 2,
}
CALLBACKS = {
    "shrink": Shrink,
    "stop": partial(callbacks.EarlyStopping, "loss", 99, 1, restore_best_weights=True),
    "nan": callbacks.TerminateOnNaN,
}


def some_of(choices, most):
    return st.lists(st.sampled_from(sorted(choices)), max_size=most, unique=True)


choices = st.fixed_dictionaries(
    {
        "form": st.sampled_from(["arrays", "pydataset", "tf.data", "unknown length", "generator"]),
        "rows": st.integers(9, 30),
        "batch": st.integers(3, 12),
        "masked": st.booleans(),
        "weighted": st.booleans(),
        "loss": st.sampled_from(["crossentropy", *LOSSES]),
        "middle": some_of(MIDDLES, 3),
        "optimizer": st.sampled_from(["SGD", "Adam", "RMSprop"]),
        "options": some_of(OPTIMIZER_OPTIONS, 2),
        "rate": st.sampled_from(["constant", "schedule", "callback"]),
        "own metric": st.booleans(),
        "callbacks": some_of(CALLBACKS, 2),
        "validates": st.booleans(),
        "initial_epoch": st.integers(0, 1),
    }
)


def as_data(form, arrays, size):
    """Return the arguments and the keywords that give `fit` these arrays in this form."""
    starts = range(0, len(arrays[0]), size)
    batches = [tuple(array[start : start + size] for array in arrays) for start in starts]
    if form == "arrays":
        return arrays[:2], {"batch_size": size, "sample_weight": (*arrays, None)[2]}
    if form == "pydataset":
        return (Slices(batches),), {}
    if form == "generator":  # Keras fixes a generator's shapes by its first two batches.
        endless = (batches[0] if i % 2 else tuple(a[-size:] for a in arrays) for i in range(999))
        return (endless,), {"steps_per_epoch": 3}
    data = tf.data.Dataset.from_tensor_slices(arrays)
    return ((data.filter(lambda *_: True) if form == "unknown length" else data).batch(size),), {}


def program(drawn):
    keras.utils.set_random_seed(drawn["rows"])
    rng = np.random.default_rng(drawn["rows"])
    tokens = rng.integers(1, 7, (drawn["rows"], LENGTH))
    tokens[:, 1:] *= np.arange(1, LENGTH) < rng.integers(1, LENGTH + 1, (drawn["rows"], 1))
    arrays = (tokens, (tokens % CLASSES).astype("float32"))
    if drawn["weighted"] and drawn["loss"] != "contrastive":
        arrays += (rng.uniform(0.5, 2, tokens.shape).astype("float32"),)

    embedding = layers.Embedding(7, 5, "he_normal", mask_zero=drawn["masked"])
    middle = [MIDDLES[name]() for name in drawn["middle"]]
    last = layers.Dense(CLASSES, "softmax")
    model = keras.Sequential([keras.Input((LENGTH,), dtype="int32"), embedding, *middle, last])

    rate = optimizers.schedules.CosineDecay(0.02, 9) if drawn["rate"] == "schedule" else 0.02
    options = {name: OPTIMIZER_OPTIONS[name] for name in drawn["options"]}
    if drawn["optimizer"] != "SGD":  # Else it blows up the rounding noise in a gradient of zero.
        options["epsilon"] = 1e-3
    optimizer = getattr(optimizers, drawn["optimizer"])(rate, **options)
    metrics = ["sparse_categorical_accuracy", *([Highest()] if drawn["own metric"] else [])]
    model.compile(optimizer, LOSSES[drawn["loss"]](), metrics=metrics)

    args, keywords = as_data(drawn["form"], arrays, drawn["batch"])
    hooks = [CALLBACKS[name]() for name in drawn["callbacks"]]
    if drawn["rate"] == "callback":
        hooks.append(callbacks.LearningRateScheduler(lambda epoch, rate: 0.7 * rate))
    if drawn["validates"]:
        keywords |= {"validation_data": tuple(a[:7] for a in arrays), "validation_batch_size": 3}
    epochs = {"initial_epoch": drawn["initial_epoch"], "epochs": 3}
    return model, args, keywords | epochs | {"shuffle": False, "callbacks": hooks}


@pytest.mark.slow
@settings(max_examples=int(os.environ.get("SKETCHRAY_FIT_PROGRAMS", 8)), phases=[Phase.generate])
@given(choices)
def test_two_workers_give_what_keras_gives(pair, drawn):
    compare(pair, partial(program, drawn), rtol=2e-3, atol=1e-4)
