"""`sketchray.sweep` over a function that builds Keras models."""

import keras
import numpy as np
import pandas as pd
import pytest

import sketchray
from tests.dashboard.pages import links, visit
from tests.helpers import call

X = np.random.default_rng(0).normal(size=(320, 5)).astype("float32")
Y = X @ np.arange(5.0)[:, None]


def build(rate):
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(1)])
    signed = keras.metrics.MeanMetricWrapper(lambda true, guess: guess - true, name="bias")
    model.compile(keras.optimizers.SGD(rate), "mse", metrics=["mae", signed])
    return model


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"metric": "val_mea"}, sketchray.InputError),
        ({"metric": "val_bias"}, sketchray.InputError),  # Neither high nor low is plainly better.
        ({"validation_split": 0}, sketchray.InputError),
        ({"space": None}, sketchray.InputError),
        ({"space": {"rate": [len]}}, sketchray.InputError),
        ({"space": {"learning_rate": [0.1]}}, TypeError),
        ({"minutes": 1}, TypeError),
        ({"space": {"rate": [0.1], "validation_freq": [1, 2]}}, sketchray.InputError),
        ({"space": {"rate": [0.1], "batch_size": {"uniform": [8, 64]}}}, sketchray.InputError),
        (
            {"space": {"rate": [0.1], "epochs": [2, 3]}, "initial_epoch": 1, "epochs": 2},
            sketchray.InputError,
        ),
        ({"callbacks": lambda trial: [print]}, sketchray.InputError),
    ],
)
def test_a_mistake_is_refused_before_anything_is_stored(arguments, error, storage):
    with pytest.raises(error):
        sketchray.sweep(
            build, X, Y, **{"space": {"rate": [0.1]}, "validation_split": 0.1} | arguments
        )
    assert not storage.files()


@pytest.mark.slow
def test_the_best_model_is_the_one_that_keras_would_train(storage):
    arguments = {"epochs": 3, "validation_split": 0.1, "shuffle": False}
    search = {"space": {"rate": [1e-5, 0.02]}, "metric": "val_mae", "name": "s", "seed": 3}
    sweep = sketchray.sweep(build, X, Y, **search, **arguments)

    keras.utils.set_random_seed(3)
    expected = build(0.02)
    history = expected.fit(X, Y, verbose=0, **arguments).history
    assert list(sweep.trials["params.rate"]) == [0.02, 1e-5]
    assert sweep.best.metrics["val_mae"] == pytest.approx(history["val_mae"][-1], rel=1e-3)
    np.testing.assert_allclose(sweep.best.model(X[:3]), expected(X[:3]), rtol=1e-3)
    assert not (storage / "datasets").files()

    assert sketchray.sweep(build, X, Y, resume=True, **search, **arguments).best.name == "s-001"
    for changed in ({"metric": "val_loss"}, {"mode": "max"}, {"trials": 4}, {"prune": False}):
        with pytest.raises(sketchray.InputError, match=f"had {next(iter(changed))}="):
            sketchray.sweep(build, X, Y, resume=True, **search | changed, **arguments)
    assert call("runs", "s").json["best"] == "s-001" and "val_mae" in repr(sweep)
    page = visit("sweeps")
    assert "val_mae ↓" in page.dataframe[0].value and "Open the best (001)" in links(page)


@pytest.mark.slow
def test_each_trial_has_its_own_batch_its_own_files_and_its_own_models_score(
    storage, tmp_path, monkeypatch
):
    """Early stopping looks for the highest loss, so it restores the first epoch's weights."""

    def callbacks():
        return [
            keras.callbacks.EarlyStopping(mode="max", patience=9, restore_best_weights=True),
            keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True),
            keras.callbacks.CSVLogger("log.csv"),
        ]

    monkeypatch.chdir(tmp_path)
    arguments = {"epochs": 4, "validation_split": 0.1, "shuffle": False}
    search = {"space": {"rate": [0.01], "batch_size": [16, 96]}, "name": "s", "seed": 3}
    options = {"callbacks": callbacks(), "prune": False, "concurrency": 1}
    trials = sketchray.sweep(build, X, Y, **search, **options, **arguments).trials

    assert list(trials["params.batch_size"]) == [16, 96] and set(trials["status"]) == {"finished"}
    for name, batch_size in zip(trials["name"], [16, 96], strict=True):
        keras.utils.set_random_seed(3)
        losses = build(0.01).fit(X, Y, batch_size, verbose=0, **arguments).history["val_loss"]
        run = sketchray.open(name)
        assert run.metrics["val_loss"] == pytest.approx(losses[0], rel=1e-3)
        assert np.mean((run.model(X[288:]) - Y[288:]) ** 2) == pytest.approx(losses[0], rel=1e-3)
        logged = pd.read_csv(tmp_path / name / "log.csv")["val_loss"]
        assert list(logged) == pytest.approx(losses, rel=1e-3)
        assert (tmp_path / name / "best.keras").is_file()


@pytest.mark.slow
def test_callbacks_may_be_a_function_of_the_trial_and_epochs_may_vary(storage, tmp_path):
    def callbacks(trial):
        return keras.callbacks.CSVLogger(tmp_path / f"{trial.name}-{trial.params['epochs']}.csv")

    def build_for(epochs):
        return build(0.1 / epochs)

    space = {"epochs": [1, 3]}
    sketchray.sweep(
        build_for, X, Y, space=space, name="s", callbacks=callbacks, validation_split=0.1
    )
    lengths = {file.name: len(pd.read_csv(file)) for file in tmp_path.glob("*.csv")}
    assert lengths == {"s-000-1.csv": 1, "s-001-3.csv": 3}
