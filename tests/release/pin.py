"""Have a release make one of everything that users store, and record what programs rely on.

    python -m tests.release.pin CHECKOUT MODULE_WITH_BUILD_CLI tests/release/COMMIT

It works in /srv/sketchray, which must not exist, and uses generated doodles alone. What it writes
is never made again: the tests keep opening it with every later Sketchray.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from tests.release.interface import json_keys

HOME = Path("/srv/sketchray")
DRAWINGS = [
    [[[0, 255, 255, 0, 0], [0, 0, 150, 150, 0]], [[0, 128, 255], [0, 80, 0]]],
    [[[0, 50, 100, 150, 200, 255], [60, 0, 60, 0, 60, 0]]],
]
MODEL = """import keras


class Gain(keras.layers.Layer):
    def call(self, x):
        return 2 * x


def build(input_shape, num_classes):
    layers = [keras.layers.Flatten(), Gain(), keras.layers.Dense(num_classes)]
    return keras.Sequential([keras.Input(input_shape), *layers])
"""
DRAW = """import numpy as np


def draw(strokes, size=8):
    xs, ys = np.concatenate(strokes, axis=1)
    return np.histogram2d(xs, ys, size, [[0, 256]] * 2)[0].clip(0, 1)
"""
GUESS = (
    "import json, sys; from trainers.predictor import Predictor;"
    "print(json.dumps({source: Predictor(source).probabilities(json.loads(sys.argv[1])).tolist()"
    " for source in sys.argv[2:]}))"
)
DATA = ("@doodles", "--classes", "envelope,star,sun,zigzag", "--per-class", 60)
SMALL = ("--recipe", "demo", "--batch-size", 16, "--set", "encoding.size=8")
SMALL += ("--set", "model_options={filters: 8, dense: 16}")
JOINT = ("--recipe", "quick", "--batch-size", 16, "--set", "precision=float32")
JOINT += ("--set", "model_options={filters: 8, sequence_filters: 8, dense: 16}")
EXPORTS = {"keras": "m.keras", "saved-model": "m", "litert": "m.tflite", "onnx": "m.onnx"}
FITS = {"fit": "arrays", "fit-dataset": "dataset"}


class Release:
    def __init__(self, checkout):
        self._env = os.environ | {"PYTHONPATH": checkout, "SKETCHRAY_STORAGE": f"{HOME}/storage"}
        self.keys = {}

    def python(self, *words):
        command = [sys.executable, *map(str, words)]
        return subprocess.Popen(command, cwd=HOME, env=self._env, stdout=subprocess.PIPE)

    def start(self, *words):
        return self.python("-m", "app", *words, "--json")

    def finish(self, process, label):
        result = json.loads(process.communicate()[0])
        assert not process.returncode, result
        self.keys[label] = sorted({*self.keys.get(label, ()), *json_keys(result)})
        return result

    def run(self, *words, label=None):
        return self.finish(self.start(*words), label or words[0])

    def wait_for_step(self, run, step):
        summary = HOME / f"storage/runs/{run}/summary.json"
        while not (summary.exists() and json.loads(summary.read_text())["step"] >= step):
            time.sleep(0.05)

    def stop_after_a_step(self, process, name, run, label):
        self.wait_for_step(run, 1)
        self.run("stop", name, label=f"stop {label}")
        return self.finish(process, label)

    def history(self, name, label="runs RUN"):
        return self.run("runs", name, "--history", label=label)["history"]


def stop_the_fits(release):
    """Each is stopped within its second epoch."""
    (HOME / "slowly").touch()
    for name, form in FITS.items():
        process = release.python(Path(__file__).with_name("stopped_fit.py"), name, form)
        release.wait_for_step(name, 26)
        (HOME / f"storage/runs/{name}/attempts/0001/stop").touch()
        assert not process.wait()
    (HOME / "slowly").unlink()


def make(release):
    """Returns what later releases must compute from it."""
    (HOME / "net.py").write_text(MODEL)
    release.run(
        "train", *DATA, "--name", "finished", *SMALL, "--steps", 60, "--workers", 2, "--price", 1
    )
    doodles = HOME / "storage/demo/generated-doodles.csv"
    release.run("convert", doodles, *DATA[1:], "--out", "doodles.csv")
    release.run("prepare", "doodles.csv", "--out", "dataset")
    release.run(
        "train", "dataset", "--name", "own", *SMALL[:-2], "--set", "model=net.py", "--steps", 30
    )
    running = release.start("train", "dataset", "--name", "stopped", *JOINT, "--steps", 5000)
    step = release.stop_after_a_step(running, "stopped", "stopped", "train")["step"]
    local = ("--name", "local", *SMALL, "--steps", 5000, "--workers", 2, "--set", "sync=4")
    running = release.start("train", "dataset", *local)
    local_step = release.stop_after_a_step(running, "local", "local", "train")["step"]
    (HOME / "pictures.py").write_text(DRAW)
    drawn = ("--name", "drawn", *SMALL, "--set", "encoding=pictures.py:draw", "--steps", 30)
    release.run("train", "dataset", *drawn)
    stop_the_fits(release)
    sweep = ("sweep", "dataset", "--name", "sweep", *SMALL, "--steps", 2000, "--trials", 2)
    (HOME / "space.yaml").write_text("optimizer.learning_rate: {log-uniform: [0.002, 0.01]}\n")
    sweep += ("--space", "space.yaml", "--concurrency", 1, "--price", 1)
    release.stop_after_a_step(release.start(*sweep), "sweep", "sweep-000", "sweep")
    release.run(
        "profile", "dataset", "--name", "profile", *SMALL, "--seconds", 1, "--batch-sizes", 16
    )
    for format, name in EXPORTS.items():
        release.run("export", "finished", "--format", format, "--out", f"exports/{name}")
    release.run("export", "finished", "--format", "web", "--out", "exports/web")
    sources = [f"storage/runs/{name}" for name in ("finished", "own", "stopped", "local", "drawn")]
    sources += [f"exports/{name}" for name in (*EXPORTS.values(), "web")]
    guesses = json.loads(
        release.python("-c", GUESS, json.dumps(DRAWINGS), *sources).communicate()[0]
    )
    doodles.unlink()
    shutil.copytree(HOME, HOME.with_name("pinned"))

    release.run("resume", "stopped", "--steps", step + 10)
    release.run("resume", "local", "--steps", local_step + 12)
    expected = {
        "drawings": DRAWINGS,
        "guesses": guesses,
        "resumed": release.history("stopped")["steps"][step:],
        "resumed_local": release.history("local")["steps"][local_step:],
    }
    release.run("resume", "fit", label="resume FIT")
    return expected | {"resumed_fit": release.history("fit", "runs FIT")["validations"]}


def try_the_other_commands(release, checkout):
    release.run("runs")
    release.run("runs", "sweep", label="runs SWEEP")
    release.run("logs", "finished")
    release.run("inspect", "doodles.csv")
    release.run("inspect", "dataset", label="inspect DATASET")
    release.run("evaluate", "own", "--data", "dataset")
    release.run("predict", "finished", "--data", "doodles.csv", "--out", "submission.csv")
    release.run("devices")
    release.run("doctor", "--workers", 1)
    release.run("cluster", "check", f"{checkout}/cluster.yaml", label="cluster check")
    release.run("cluster", "down", label="cluster down")
    release.run("delete", "finished")
    release.run("clean")


def main(checkout, cli_module, out):
    HOME.mkdir()
    release, out = Release(checkout), Path(out)
    expected = make(release)
    try_the_other_commands(release, checkout)
    describing = release.python("-P", Path(__file__).with_name("interface.py"), cli_module)
    interface = json.loads(describing.communicate()[0])
    interface["recipes"] = sorted(
        file.stem for file in Path(checkout, "app/recipes").glob("*.yaml")
    )
    out.mkdir()
    (out / "interface.json").write_text(
        json.dumps(interface | {"json": release.keys}, indent=1) + "\n"
    )
    (out / "expected.json").write_text(json.dumps(expected) + "\n")
    with tarfile.open(out / "stored.tar.xz", "w:xz") as archive:
        archive.add(HOME.with_name("pinned"), ".")
    for folder in (HOME, HOME.with_name("pinned")):
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
