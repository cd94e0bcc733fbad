"""`fit`'s task on two workers, against Keras's own `fit`. test_python_api.py adds Ray."""

import csv
import os
import pickle
import uuid

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import callbacks, layers

from app.api.fit import fit, staged
from app.config.build import build_config, read_recipe
from app.runs.inputs import RunInputs
from trainers.data.fit_data import fit_manifest, read_fit_data
from trainers.errors import InputError
from trainers.models.portable import load_weights
from trainers.runs.run import Run
from trainers.storage import Location
from trainers.training.callbacks import restore_states

RNG = np.random.default_rng(0)
X, EXTRA, WEIGHTS = RNG.normal(size=(58, 5)), RNG.normal(size=(58, 2)), RNG.random(58)
Y = X @ RNG.normal(size=(5, 1))
LABELS = X[:, :3].argmax(axis=1)


@pytest.fixture
def fit_on(storage):
    def train(
        members, model, x, y=None, callbacks=(), storage=storage, interrupt=None, set=(), **more
    ):
        hooks = [*callbacks, history := keras.callbacks.History()]
        with staged(model, x, y, callbacks=hooks, storage=storage, **more) as (folder, flags):
            config, manifest = (
                build_config(read_recipe(flags["recipe"]), set),
                fit_manifest(folder),
            )
        if manifest.batch_size:
            config = config.model_copy(update={"batch_size": 2 * config.batch_size})
        RunInputs(folder, manifest.id, 0, "").create(
            run := Run.named(storage, uuid.uuid4().hex), config
        )
        if interrupt:
            members.train(run, **interrupt)
        ranks = members.train(run, layout="replicas" if members.count == 1 else None)
        assert "failed" not in ranks[0], ranks[0]
        assert all(rank["weights"] == ranks[0]["weights"] for rank in ranks)
        load_weights(model, run.read_model())
        restore_states(hooks, pickle.loads(run.callback_states.read()))
        return history.history

    return train


def assert_same(ours, theirs, history, expected):
    assert history.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(history[name], values, rtol=2e-4, atol=1e-6, err_msg=name)
    for kind in (lambda model: model.weights, lambda model: model.optimizer.variables):
        for one, other in zip(kind(ours), kind(theirs), strict=True):
            np.testing.assert_allclose(one.numpy(), other.numpy(), rtol=1e-3, atol=2e-5)


def compare(fit_on, members, build, x, y, hooks=list, interrupt=None, **more):
    def make():
        keras.utils.set_random_seed(1)
        return build()

    ours, theirs = make(), make()
    expected = theirs.fit(x, y, shuffle=False, verbose=0, callbacks=hooks(), **more).history
    history = fit_on(members, ours, x, y, hooks(), shuffle=False, interrupt=interrupt, **more)
    assert_same(ours, theirs, history, expected)
    return history


class Spare(layers.Layer):
    def build(self, shape):
        self.unused = self.add_weight(shape=(2, 2))

    def call(self, x):
        return x


def regression():
    hidden = layers.Dense(7, "tanh", kernel_regularizer="l2", kernel_constraint="max_norm")
    square = layers.Lambda(lambda x: tf.square(x))
    model = keras.Sequential([keras.Input((5,)), hidden, Spare(), square, layers.Dense(1)])
    optimizer = keras.optimizers.SGD(0.05, 0.9, clipnorm=0.5, weight_decay=0.1)
    model.compile(optimizer, "huber", metrics=["mae"], weighted_metrics=["mse"])
    return model


def classifier():
    model = keras.Sequential(
        [keras.Input((5,)), layers.Dense(6, "relu"), layers.Dense(3, "softmax")]
    )
    schedule = keras.optimizers.schedules.CosineDecay(0.05, 20)
    optimizer = keras.optimizers.Adam(schedule, global_clipnorm=0.3, use_ema=True, ema_momentum=0.5)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def test_a_regression_with_weights_and_a_changing_rate_even_across_a_kill(fit_on, pair):
    """The last batch has one row, so one worker gets none of it."""
    history = compare(
        *(fit_on, pair, regression, X[:43], Y[:43]),
        hooks=lambda: [callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.7)],
        interrupt={"die_after": 10},
        batch_size=7,
        epochs=3,
        sample_weight=WEIGHTS[:43],
        validation_data=(X[43:], Y[43:]),
    )
    assert history["learning_rate"] == pytest.approx([0.035, 0.0245, 0.01715])


@pytest.mark.parametrize("members", ["pair", "solo"])
def test_a_classifier_with_class_weights_and_a_schedule(fit_on, members, request):
    arguments = {"class_weight": {0: 3.0, 2: 0.5}, "validation_split": 0.2, "validation_freq": 2}
    arguments |= {"batch_size": 9, "epochs": 5, "initial_epoch": 1, "interrupt": {"pause_after": 9}}
    compare(fit_on, request.getfixturevalue(members), classifier, X, LABELS, **arguments)


def test_several_inputs_and_outputs_with_a_loss_that_reduces_itself(fit_on, pair):
    def build():
        inputs = {"a": keras.Input((5,), name="a"), "b": keras.Input((2,), name="b")}
        joined = layers.Concatenate()(list(inputs.values()))
        model = keras.Model(
            inputs,
            [layers.Dense(1, name="y")(joined), layers.Dense(1, "sigmoid", name="z")(joined)],
        )
        losses = [lambda true, guess: tf.reduce_mean(tf.abs(true - guess)), "binary_crossentropy"]
        model.compile("rmsprop", losses, [0.3, 1], metrics=[[], [keras.metrics.AUC(name="auc")]])
        return model

    targets = [Y[:55], (Y[:55] > 0).astype(float)]
    compare(fit_on, pair, build, {"a": X[:55], "b": EXTRA[:55]}, targets, batch_size=11, epochs=2)


class Sequence(keras.utils.PyDataset):
    def __init__(self, size, marks=None, **options):
        super().__init__(**options)
        self.size, self.marks, self.order = size, marks, np.arange(len(X))

    def __len__(self):
        return -(-len(X) // self.size)

    def __getitem__(self, index):
        rows = self.order[index * self.size : (index + 1) * self.size]
        if self.marks:
            with (self.marks / str(os.getpid())).open("a") as file:
                print(*rows, file=file)
        return X[rows], LABELS[rows]

    def on_epoch_end(self):
        self.order = np.random.permutation(self.order) if self.marks else self.order[::-1]


def test_a_pydataset_trains_as_keras_does_on_twice_the_batch(fit_on, pair):
    models = []
    for _ in range(2):
        keras.utils.set_random_seed(1)
        models.append(classifier())
    arguments = {"epochs": 3, "shuffle": False, "class_weight": {1: 2.0}}
    expected = models[1].fit(Sequence(18), validation_data=(X, LABELS), verbose=0, **arguments)
    history = fit_on(
        pair,
        models[0],
        Sequence(9),
        validation_data=Sequence(9),
        interrupt={"pause_after": 6},
        **arguments,
    )
    np.testing.assert_allclose(history["val_loss"], expected.history["val_loss"], rtol=1e-4)
    np.testing.assert_allclose(history["accuracy"], expected.history["accuracy"], rtol=1e-4)


def test_processes_make_each_batch_once_though_the_dataset_shuffles_itself(fit_on, pair, tmp_path):
    (marks := tmp_path / "marks").mkdir()
    fit_on(pair, classifier(), Sequence(5, marks, workers=2, use_multiprocessing=True), epochs=2)
    ours = {str(os.getpid()), *(str(process.pid) for process in pair.processes)}
    forked = [file for file in marks.iterdir() if file.name not in ours]
    rows = [int(row) for file in forked for row in file.read_text().split()]
    assert len(forked) > 2 and sorted(rows) == sorted(list(range(len(X))) * 2)


def test_early_stopping_ends_all_ranks_and_the_usual_callbacks_write_their_files(
    fit_on, pair, tmp_path
):
    def hooks():
        folder = tmp_path / str(len(made))
        folder.mkdir()
        made.append(callbacks.EarlyStopping("loss", 100, patience=3, restore_best_weights=True))
        return [
            *(made[-1], callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, min_delta=100)),
            callbacks.ModelCheckpoint(folder / "best.weights.h5", "loss", save_weights_only=True),
            *(callbacks.CSVLogger(folder / "log.csv"), callbacks.TensorBoard(folder / "events")),
        ]

    made = []
    history = compare(
        fit_on, pair, regression, X, Y, hooks, {"pause_after": 9}, batch_size=16, epochs=50
    )
    assert len(history["loss"]) == 4 and made[1].stopped_epoch == made[0].stopped_epoch == 3
    rows = list(csv.DictReader((tmp_path / "1/log.csv").open()))
    assert [float(row["loss"]) for row in rows] == pytest.approx(history["loss"])
    assert (tmp_path / "1/best.weights.h5").exists() and list(tmp_path.glob("1/events/train/*"))


def test_a_callback_may_predict_and_set_weights_under_local_steps(fit_on, pair):
    model = classifier()

    class Meddle(callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            logs["guessed"] = len(model.predict(X, verbose=0))
            self.model.layers[0].bias.assign(np.full(6, epoch))

    history = fit_on(pair, model, X, LABELS, [Meddle()], batch_size=10, epochs=2, set=[("sync", 4)])
    assert history["guessed"] == [58, 58] and history["accuracy"][1] > 0.3


def test_large_arrays_travel_through_a_bucket_as_files(gcs, monkeypatch):
    monkeypatch.setattr("app.api.fit.LARGE_BYTES", 500)
    with staged(classifier(), X, LABELS, storage=Location.of("gs://doodles/fit")) as (folder, _):
        data = [read_fit_data(folder, fit_manifest(folder)) for _ in range(2)]
        (folder / "0.array").delete()  # This machine has its copy.
        data.append(read_fit_data(folder, fit_manifest(folder)))
    assert fit_manifest(folder).arrays == 1
    assert all(np.array_equal(each.training[0], X.astype(np.float32)) for each in data)


def test_what_cannot_be_honoured_is_refused_by_name(storage):
    class Own(keras.Sequential):
        def train_step(self, data):
            return super().train_step(data)

    class Highest(keras.metrics.Metric):
        def __init__(self, name="highest", **options):
            super().__init__(name=name, **options)
            self.value = self.add_variable((), "zeros")

        def update_state(self, true, guess, sample_weight=None):
            self.value.assign(tf.maximum(self.value, tf.reduce_max(true)))

        def result(self):
            return self.value

    def refusal(x=X, y=Y, kind=keras.Sequential, callbacks=(), **compiled):
        model = kind([keras.Input((5,)), layers.Dense(1)])
        model.compile(**{"loss": "mse"} | compiled)
        with pytest.raises(InputError) as caught:
            fit(model, x, y, callbacks=callbacks)
        return str(caught.value)

    assert "PyDataset" in refusal((pair for pair in [(X, Y)]), None)
    assert "is a tf.data.Dataset" in refusal(tf.data.Dataset.from_tensors((X, Y)), None)
    assert "[57, 58]" in refusal(X[1:])
    assert "train_step" in refusal(kind=Own)
    assert "run_eagerly" in refusal(run_eagerly=True)
    assert "reduction='sum'" in refusal(loss=keras.losses.Huber(reduction="sum"))
    assert "'highest' doesn't add up" in refusal(metrics=[Highest()])
    assert "BackupAndRestore" in refusal(callbacks=[callbacks.BackupAndRestore("unused")])
    assert not storage.exists()
