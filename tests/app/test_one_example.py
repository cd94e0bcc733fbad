"""From one drawing a class to an app that can say "none of these"."""

import csv
import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from app.config.build import read_recipe
from benchmarks import gestures
from tests.helpers import call, prepare, refusal_code, write
from trainers.errors import InputError
from trainers.inference.predictor import Predictor
from trainers.runs.model_card import ModelCard
from trainers.storage import Location

pytestmark = pytest.mark.slow
SHAPES = {name: gestures.UNISTROKES[name] for name in ("circle", "caret", "star", "pigtail")}
SHAPES["dot"] = SHAPES["circle"]
IN_AN_APP = """
import importlib.util, json, sys
from sketchray_onnx import Recognizer
assert not any(map(importlib.util.find_spec, ["tensorflow", "keras", "ray", "numba", "trainers"]))
recognizer = Recognizer("model.onnx")
print(json.dumps([recognizer.guess(each, reject=True) for each in json.load(sys.stdin)]))
"""


def written(name, rng):
    """A dot is a circle, a tenth as large."""
    scale = 0.1 if name == "dot" else 1
    return [(scale * np.array(stroke)).tolist() for stroke in gestures.written(SHAPES[name], rng)]


def guesses_in_an_app(folder, drawings):
    """Run the export's module in a Python that has only NumPy and onnxruntime."""
    for package in ("numpy", "onnxruntime"):
        installed = Path(find_spec(package).origin).parent
        for path in (installed, installed.with_suffix(".libs")):
            (folder / path.name).symlink_to(path)
    command = [sys.executable, "-S", "-E", "-c", IN_AN_APP]
    return json.loads(
        subprocess.check_output(command, cwd=folder, input=json.dumps(drawings).encode())
    )


def test_it_knows_other_writers_and_sizes_and_rejects_junk(solo, new_run, scoring_here, tmp_path):
    rng = np.random.default_rng(0)
    lines = [json.dumps({"word": name, "drawing": written(name, rng)}) for name in SHAPES]
    dataset = prepare(write(tmp_path / "one.ndjson", "\n".join(lines)), tmp_path / "dataset")
    few = read_recipe("few") | {"encoding__keep_size": True, "budget__steps": 150}
    run = new_run(dataset=dataset, **few)
    (trained,) = solo.train(run)
    assert trained["ending"] == "finished" and len(trained["notes"]) == 1
    assert not (trained["metrics"] or run.history("validations") or run.validation_report())

    predictor = Predictor(run)
    names = list(SHAPES) * 20
    real = [written(name, rng) for name in names]
    junk = [make(rng) for make in (gestures.random_walk, gestures.maze) for _ in range(20)]
    probabilities = predictor.probabilities(real)
    accuracy = (np.array(predictor.classes)[probabilities.argmax(axis=1)] == names).mean()
    assert accuracy > 0.9 and probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.15)
    assert predictor.rejects(real).mean() < 0.1 and predictor.rejects(junk).mean() > 0.8
    assert len(predictor.guess(junk[0])) == 3

    table = "\n".join(
        json.dumps({"word": n, "drawing": d}) for n, d in zip(names, real, strict=True)
    )
    new_writers = write(tmp_path / "new.ndjson", table)
    assert (
        call("predict", run.name, "--data", new_writers, "--out", tmp_path / "out.csv").status == 0
    )
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert [row["word"].split()[0] for row in rows] == [predictor.guess(d)[0][0] for d in real]

    app = tmp_path / "app"
    assert call("export", run.name, "--format", "onnx", "--out", app / "model.onnx").status == 0
    drawings = real[:20] + junk
    for theirs, strokes in zip(guesses_in_an_app(app, drawings), drawings, strict=True):
        ours = predictor.guess(strokes, reject=True)
        assert dict(theirs[:1]) == pytest.approx(dict(ours[:1]), abs=0.01)

    (app / "sketchray_onnx.py").write_text("# edited")
    again = ("export", run.name, "--format", "onnx", "--out", app / "other.onnx")
    assert refusal_code(*again) == "would_overwrite" and not (app / "other.onnx").exists()

    card = ModelCard.read(card_file := Location.of(app / "model.onnx.json"))
    card.model_copy(update={"reject_below": None}).write(card_file)
    with pytest.raises(InputError) as refusal:
        Predictor(app / "model.onnx").guess(real[0], reject=True)
    assert refusal.value.code == "no_threshold"
