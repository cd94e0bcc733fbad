"""A notebook's cell with `resume=True`, run again and again, through real Ray."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import sketchray
from tests.trainers.fit.tables import LABELS, X, classifier


@pytest.mark.slow
def test_one_cell_goes_on_after_an_error_and_then_only_gives_its_results(storage, tmp_path, capfd):
    data = tf.data.Dataset.from_tensor_slices((X, LABELS)).batch(8)
    (broken := tmp_path / "broken").touch()

    def trip(epoch, logs):
        if epoch == 2 and broken.exists():
            raise ZeroDivisionError("tripped")

    def cell(model):
        hooks = [keras.callbacks.LambdaCallback(on_epoch_begin=trip)]
        flags = {"workers": 2, "name": "cell", "resume": True}
        return sketchray.fit(model, data, epochs=4, verbose=2, callbacks=hooks, **flags)

    theirs = classifier()
    expected = theirs.fit(data, epochs=4, verbose=0).history
    with pytest.raises(ZeroDivisionError, match="tripped"):
        cell(classifier())
    broken.unlink()
    capfd.readouterr()

    for epochs_shown in (["Epoch 3/4", "Epoch 4/4"], []):
        history = cell(ours := classifier())
        lines = capfd.readouterr().out.splitlines()
        assert [line for line in lines if line.startswith("Epoch")] == epochs_shown
        np.testing.assert_allclose(history.history["loss"], expected["loss"], rtol=1e-4)
        np.testing.assert_allclose(ours(X), theirs(X), atol=1e-4)

    with pytest.raises(sketchray.InputError) as caught:
        cell(classifier(optimizer="sgd"))
    assert caught.value.code == "name_taken"
