"""test_oldest_versions.py loads a real model of the newest Keras under the oldest."""

import json
import zipfile

import keras
import pytest

from trainers.models import keras_files


@pytest.mark.parametrize(("value", "loads"), [(None, True), (7, False)])
def test_an_argument_of_a_later_keras_is_dropped_only_if_it_changes_nothing(
    value, loads, tmp_path, monkeypatch
):
    monkeypatch.setitem(keras_files.NEWER_ARGUMENTS, "invented", None)
    keras.Sequential([keras.Input([2]), keras.layers.Dense(3)]).save(tmp_path / "ours.keras")
    with zipfile.ZipFile(tmp_path / "ours.keras") as ours:
        config = json.loads(ours.read("config.json"))
        weights = ours.read("model.weights.h5")
    config["config"]["layers"][1]["config"]["invented"] = value
    with zipfile.ZipFile(tmp_path / "later.keras", "w") as later:
        later.writestr("metadata.json", json.dumps({"keras_version": "3.99.0"}))
        later.writestr("config.json", json.dumps(config))
        later.writestr("model.weights.h5", weights)

    if loads:
        assert keras_files.load_model(tmp_path / "later.keras").count_params() == 9
    else:
        with pytest.raises(TypeError, match="invented"):
            keras_files.load_model(tmp_path / "later.keras")
