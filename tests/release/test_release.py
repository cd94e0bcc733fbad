"""What each release stored still opens, and what programs relied on is still there.

A folder here is one release, as pin.py recorded it. Never edit one.
"""

import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from app.cli.main import build_cli
from app.config.build import recipe_names
from tests.helpers import ROOT, Command, call
from tests.release.interface import describe, json_keys
from trainers.data import Batches
from trainers.predictor import Predictor
from trainers.runs.profile import saved_profiles
from trainers.runs.run import Run
from trainers.runs.sweep import Sweep
from trainers.storage import Location

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/interface.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    """Its files, unpacked elsewhere than where they were made."""
    with tarfile.open(request.param / "stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("SKETCHRAY_STORAGE", str(tmp_path / "storage"))
    interface, expected = (
        json.loads((request.param / f"{name}.json").read_text())
        for name in ("interface", "expected")
    )

    def keeps_keys(command, result):
        assert set(interface["json"][command]) - json_keys(result) == set()
        return result

    storage = Location.of(tmp_path / "storage")
    return SimpleNamespace(
        home=tmp_path, storage=storage, interface=interface, keeps_keys=keeps_keys, **expected
    )


def test_no_command_flag_config_key_or_python_name_has_gone(release):
    today = describe(build_cli()) | {"recipes": recipe_names()}
    for kind, names in today.items():
        assert release.interface[kind] and set(release.interface[kind]) - set(names) == set()


def test_its_dataset_opens(release):
    home, keeps_keys = release.home, release.keeps_keys
    manifest = keeps_keys("inspect DATASET", call("inspect", home / "dataset").json)
    read_anew = keeps_keys("inspect", call("inspect", home / "doodles.csv").json)
    assert (manifest["digest"], manifest["drawings"]) == (read_anew["digest"], 240)
    assert (
        sum(len(labels) for _, labels in Batches(home / "dataset")) == manifest["splits"]["train"]
    )
    keeps_keys("convert", call("convert", home / "doodles.csv", "--out", home / "new.csv").json)


def test_its_runs_sweep_and_profile_open(release):
    keeps_keys = release.keeps_keys
    listed = keeps_keys("runs", call("runs").json)
    assert {run["name"]: run["status"] for run in listed["runs"] + listed["sweeps"]} == {
        **dict.fromkeys(["finished", "own"], "finished"),
        **dict.fromkeys(["stopped", "sweep-000", "sweep"], "stopped"),
    }
    run = keeps_keys("runs RUN", call("runs", "stopped", "--history").json)
    assert [row["step"] for row in run["history"]["steps"]] == list(range(1, run["step"] + 1))
    assert keeps_keys("runs SWEEP", call("runs", "sweep").json)["best"] == "sweep-000"
    keeps_keys("stop train", call("stop", "stopped").json)
    keeps_keys("stop sweep", call("stop", "sweep").json)
    assert "RayTrainWorker" in keeps_keys("logs", call("logs", "finished").json)["log"]

    (profile,) = saved_profiles(release.storage)
    stored = json.loads((release.home / "storage/profiles/profile.json").read_text())
    assert keeps_keys("profile", profile.model_dump(exclude_unset=True)) == stored


def test_its_runs_and_exports_guess_as_they_did(release):
    assert len(release.guesses) == 7
    for source, expected in release.guesses.items():
        found = Predictor(release.home / source).probabilities(release.drawings)
        np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=source)
    exported = call(
        "export", "own", "--best", "--format", "saved-model", "--out", release.home / "m"
    )
    release.keeps_keys("export", exported.json)


def test_its_checkpoint_trains_on_as_it_did(release, solo):
    run, expected = Run.open(release.storage, "stopped"), release.resumed
    budget = run.config().budget.model_copy(update={"steps": expected[-1]["step"]})
    config = run.config().model_copy(update={"budget": budget})
    solo.train(run, config=config, dataset=Location.of(release.home / "dataset"))
    for key in ("step", "learning_rate", "loss"):
        found = [row[key] for row in run.history()[-len(expected) :]]
        assert found == pytest.approx([row[key] for row in expected], abs=2e-4)


def test_its_folders_are_known_as_ours(release, own_cache, monkeypatch):
    keeps_keys = release.keeps_keys
    assert keeps_keys("clean", call("clean").json)["removed"] == []
    keeps_keys("delete", call("delete", "finished", "own", "stopped", "sweep").json)
    assert len(call("clean").json["removed"]) == 1
    assert [file.location.name for file in release.storage.files()] == ["profile.json"]

    monkeypatch.setenv("SKETCHRAY_CACHE", own_cache())
    keeps_keys("cluster down", call("cluster", "down").json)
    keeps_keys("cluster check", call("cluster", "check", ROOT / "cluster.yaml").json)
    keeps_keys("devices", call("devices").json)


@pytest.mark.slow
def test_its_run_and_its_sweep_resume(release):
    longer = Command("resume", "finished", "--steps", 70).finish().json
    assert (longer["status"], longer["step"], longer["workers"]) == ("finished", 70, 2)

    sweep = Sweep.named(release.storage, "sweep")
    steps = sweep.trial_run(0).summary().step + 10
    words = ("resume", "sweep", "--steps", steps, "--data", release.home / "dataset")
    result = Command(*words).finish().json
    assert result["status"] == "finished" and len(result["trials"]) == 2
    assert [row["step"] for row in sweep.trial_run(0).history()] == list(range(1, steps + 1))
