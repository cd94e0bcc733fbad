"""Each family of models, from training to export and guesses."""

import json
import subprocess
import sys

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from app.config.build import build_config, read_recipe
from app.data import doodles as figures
from app.runs.inputs import inherited_settings
from tests.helpers import ROOT, Command, call, prepare, raising, serving
from trainers.inference.export import export
from trainers.inference.predictor import Predictor, keras_model, pack_raw
from trainers.models.catalogue import BUILT_IN
from trainers.models.factory import ModelFactory
from trainers.runs.run import Run
from trainers.storage import Location
from trainers.strokes.encode import encode

JOINT = {
    "model": "joint",
    "model_options": {"filters": 8, "sequence_filters": 8, "dense": 32, "blocks": 1},
    "optimizer": {"name": "muon", "learning_rate": 0.008},
    "budget__steps": 90,
}
RAW = [figures.draw(name, np.random.default_rng(5)) for name in figures.FIGURES]


@pytest.fixture
def joint(solo, new_run, storage, trained_once):
    """A copy of its own for each test."""
    if not trained_once:
        solo.train(run := new_run(**JOINT))
        trained_once.append(run.folder)
    trained_once[0].copy_to((copy := Run.named(storage, "joint")).folder)
    return copy


@pytest.fixture(scope="module")
def trained_once():
    return []


@pytest.mark.slow
def test_the_joint_model_learns_under_muon_alike_on_both_ranks(pair, new_run):
    two = pair.train(new_run(**JOINT, precision="auto", label_smoothing=0.1, xla=True))
    assert two[0]["compiled"]
    assert two[0]["weights"] == two[1]["weights"] and two[0]["metrics"]["top1"] > 0.7


@pytest.mark.slow
def test_the_sequence_model_learns_on_two_replicas(solo, new_run):
    run = new_run("sequence", model_options={"filters": 16, "dense": 32}, budget__steps=90)
    assert solo.train(run, 17, layout="replicas")[0]["metrics"]["top1"] > 0.4


@pytest.mark.slow
def test_two_workers_get_imagenet_weights_by_one_download_of_keras(pair, solo, tmp_path):
    (published,) = solo.call("save_mobilenet_as_published", path=tmp_path / "published.h5")
    requests = []

    def answer(request):
        requests.append(request.path)
        return 200, (tmp_path / "published.h5").read_bytes()

    with serving(answer) as address:
        loaded = pair.call("imagenet_kernel", address=f"{address}/", keras_home=tmp_path)
    assert loaded == [published, published]
    assert requests == ["/mobilenet_2_5_224_tf_no_top.h5"]


@pytest.mark.slow
def test_the_kaggle_recipe_takes_steps(solo, new_run):
    changes = {"encoding": "kaggle", "model_options": {"alpha": 0.25}, "budget__steps": 2}
    (result,) = solo.train(new_run("mobilenet", **changes))
    assert result["step"] == 2 and np.isfinite(result["metrics"]["loss"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        "mobilenetv3small",
        "resnet50v2",
        "efficientnetv2b0",
        "xception",
        "convnexttiny",
        "densenet121",
    ],
)
def test_an_application_gives_logits(model, tmp_path):
    config = build_config(
        read_recipe("gpu"), [("model", model), ("encoding", "grey"), ("encoding.size", 71)]
    )
    network = ModelFactory(config, 5, Location.of(tmp_path)).build()
    logits = network(np.random.default_rng(0).random((2, 71, 71, 1)), training=True).numpy()
    assert logits.shape == (2, 5) and not np.allclose(logits.sum(axis=1), 1)


def test_the_joint_model_ignores_the_size_of_a_stroke_that_is_absent():
    config = build_config(read_recipe("quick"), [("encoding.keep_size", True)])
    model = ModelFactory(config, 5, None).build()
    maps, points, strokes = encode(pack_raw([[[[0, 90], [0, 40]]]]), config.encoding)
    assert strokes[0, 1:].any()
    only_the_first = np.concatenate([strokes[:, :1], 0 * strokes[:, 1:]], axis=1)
    np.testing.assert_array_equal(
        model((maps, points, strokes)), model((maps, points, only_the_first))
    )


@pytest.mark.parametrize(
    ("options", "maps", "sequence"),
    [
        ({"filters": 8}, [8, 16, 32], [32, 48, 64, 96]),
        ({"filters": [8, 24, 40], "coarse_sequence": True}, [8, 24, 40], [48, 64, 96]),
    ],
)
def test_the_joint_models_widths(options, maps, sequence, tmp_path):
    config = build_config(read_recipe("quick"), [("model_options", options), ("encoding", "both")])
    layers = ModelFactory(config, 5, Location.of(tmp_path)).build().layers
    for kind, widths in ((keras.layers.Conv2D, maps), (keras.layers.Conv1D, sequence)):
        assert [layer.filters for layer in layers if isinstance(layer, kind)] == widths


def test_every_application_that_we_list_exists():
    assert all(
        hasattr(keras.applications, entry.network) for entry in BUILT_IN.values() if entry.network
    )


@pytest.mark.slow
def test_each_export_guesses_as_the_run_does(joint, tmp_path):
    expected = Predictor(joint.name).probabilities(RAW)
    for format, name in {
        "keras": "m.keras",
        "saved-model": "m",
        "litert": "m.tflite",
        "onnx": "m.onnx",
    }.items():
        assert export(joint, format, Location.of(tmp_path / name)) < 1e-3
        np.testing.assert_allclose(
            Predictor(tmp_path / name).probabilities(RAW), expected, atol=1e-4
        )
    (joint.folder / "model").copy_to(Location.of(tmp_path / "copy"))
    assert np.array_equal(Predictor(tmp_path / "copy").probabilities(RAW), expected)
    with raising("would_overwrite"):
        export(joint, "onnx", Location.of(tmp_path / "m.onnx"))

    script = (
        "import json, sys; from trainers.predictor import Predictor;"
        "guesses = Predictor(sys.argv[1]).guess(json.loads(sys.argv[2]));"
        "print(guesses[0][0], {'ray', 'tensorflow', 'keras'} & set(sys.modules))"
    )
    words = [sys.executable, "-c", script, tmp_path / "m.onnx", json.dumps(RAW[0])]
    top = Predictor(joint).classes[expected[0].argmax()]
    assert subprocess.check_output(words, cwd=ROOT, text=True).split() == [top, "set()"]


@pytest.mark.slow
def test_the_export_command_refuses_a_model_that_needs_its_own_code(solo, new_run, tmp_path):
    solo.train(run := new_run("custom", budget__steps=2))
    words = ("export", run.name, "--out", tmp_path / "m.keras", "--format")
    assert "saved-model" in Command(*words, "keras").finish(1).json["error"]
    assert not (tmp_path / "m.keras").exists()
    assert call(*words, "saved-model").json["max_difference"] < 1e-4


def test_best_takes_the_checkpoint_with_the_highest_score(joint, tmp_path):
    position, arrays = joint.checkpoints.load(joint.checkpoints.latest())
    arrays.model[-1][3] += 100  # the bias of one class
    better = position.model_copy(update={"step": 7, "metrics": {"map3": 1.0}})
    joint.checkpoints.save(1, better, arrays)
    assert set(Predictor(joint, best=True).probabilities(RAW).argmax(axis=1)) == {3}
    assert len(set(Predictor(joint).probabilities(RAW).argmax(axis=1))) > 8

    assert (
        call("export", "joint", "--best", "--format", "keras", "--out", tmp_path / "m.keras").status
        == 0
    )
    assert json.loads((tmp_path / "m.keras.json").read_text())["step"] == 7
    assert set(Predictor(tmp_path / "m.keras").probabilities(RAW).argmax(axis=1)) == {3}


def test_ensembles_flips_and_raw_strokes(joint, solo, new_run):
    solo.train(other := new_run(seed=1))
    one = Predictor(joint.folder.path)
    first, second = one.probabilities(RAW), Predictor(other).probabilities(RAW)
    assert (first.argmax(axis=1) == np.arange(16)).mean() > 0.6
    np.testing.assert_allclose(
        Predictor(joint, other).probabilities(RAW), (first + second) / 2, atol=1e-5
    )

    tent, mirrored = [[[0, 60, 255], [200, 0, 200]]], [[[255, 195, 0], [200, 0, 200]]]
    both = one.probabilities([tent, mirrored]).mean(axis=0)
    np.testing.assert_allclose(
        Predictor(joint, flip=True).probabilities([tent])[0], both, atol=1e-3
    )
    elsewhere = [np.array(tent[0]).T * 3.5 - 1000]
    assert one.guess(elsewhere, as_points=True)[0][0] == one.guess(tent)[0][0]
    with raising("bad_rows"):
        one.guess([[[1, 2], [3]]])


def test_fine_tuning_keeps_what_was_learnt_of_the_old_classes(
    joint, solo, new_run, doodles_csv, tmp_path
):
    renamed = tmp_path / "new.csv"
    renamed.write_text(doodles_csv.read_text().replace(",zigzag,", ",a zigzag,"))
    kept = ["a zigzag", "house", "star", "sun"]
    dataset = prepare(renamed, tmp_path / "data", classes=kept)
    still = {"optimizer__learning_rate": 1e-9, "budget__steps": 1, "init_from": joint.name}
    run = new_run(dataset=dataset, **inherited_settings(joint), **still)
    (joint.folder / "model").copy_to(run.folder / "parent")
    solo.train(run)

    (*old, old_kernel, _), (*new, kernel, _) = (
        keras_model(r).trainable_variables for r in (joint, run)
    )
    for before, after in zip(old, new, strict=True):
        np.testing.assert_allclose(after, before, atol=1e-6)
    columns = [joint.record.classes.index(name) for name in kept[1:]]
    np.testing.assert_allclose(kernel.numpy()[:, 1:], old_kernel.numpy()[:, columns], atol=1e-6)


@pytest.mark.slow
def test_a_cost_limit_shortens_the_schedule(pair, new_run):
    run = new_run("dense", budget__steps=10**9, validations=3)
    two, history = pair.train(run, seconds_paid=15), run.history()
    assert two[0]["ending"] == "finished" and two[0]["step"] == two[1]["step"]
    rates = [row["learning_rate"] for row in history]
    assert max(rates) > 0.003 and rates[-1] < 1e-4
    assert [row["stage"] for row in run.history("validations")] == [1, 2, 3]
    assert history[-1]["worker_seconds"] < 2 * 15


def test_tensorboard_reads_the_history_across_attempts(solo, new_run):
    run = new_run("dense")
    solo.train(run, pause_after=8)
    solo.train(run)
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    losses = [(event.step, pytest.approx(event.value)) for event in events.Scalars("train/loss")]
    assert losses == [(row["step"], row["loss"]) for row in run.history()] and len(losses) == 20
    assert events.Scalars("validation/map3")[-1].value == pytest.approx(
        run.history("validations")[-1]["map3"]
    )
