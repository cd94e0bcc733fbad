"""`sketchray.sweep` over a function that builds Keras models."""

import keras
import numpy as np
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
    assert call("runs", "s").json["best"] == "s-001" and "val_mae" in repr(sweep)
    page = visit("sweeps")
    assert "val_mae ↓" in page.dataframe[0].value and "Open the best (001)" in links(page)
