"""`sketchray` from a user's project, which may have an `app` or `trainers` of its own."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.helpers import ROOT, write

PROGRAMS = {
    "command": [Path(sys.executable).with_name("sketchray")],
    "module": [sys.executable, "-m", "sketchray"],
}
APPS = {"app.py": "app", "app/__init__.py": "app", "app/config.py": "app.config"}


def run(words, project, on_the_path=True):
    env = os.environ | {"PYTHONPATH": f"{project}:{ROOT}" if on_the_path else str(ROOT)}
    return subprocess.run(words, cwd=project, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("program", [*PROGRAMS.values(), [sys.executable, "-m", "app"]])
def test_all_three_are_one_program(program, tmp_path):
    assert run([*program, "--version"], tmp_path).stdout == f"sketchray {version('sketchray')}\n"


@pytest.mark.parametrize("file", APPS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_commands_work_beside_a_users_app(program, file, tmp_path, storage):
    write(tmp_path / file, "raise SystemExit('this is the app of the user')")
    done = run([*PROGRAMS[program], "runs", "--json"], tmp_path)
    assert json.loads(done.stdout) == {"runs": [], "sweeps": []}, done.stderr


@pytest.mark.parametrize("file", APPS)
@pytest.mark.parametrize("order", [1, -1])
def test_a_users_app_stays_theirs(file, order, tmp_path):
    write(tmp_path / file, "OWNER = 'user'")
    imports = [f"import {APPS[file]} as theirs", "import sketchray.app.config.build as ours"][
        ::order
    ]
    script = f"{'; '.join(imports)}; print(theirs.OWNER, 'quick' in ours.recipe_names())"
    done = run([sys.executable, "-c", script], tmp_path)
    assert done.stdout.split() == ["user", "True"], done.stderr


def test_a_model_file_imports_the_users_app(solo, new_run, tmp_path):
    import app as ours
    from trainers.predictor import Predictor

    write(tmp_path / "app.py", (ROOT / "tests/trainers/training/user_models.py").read_text())
    solo.train(run := new_run(write(tmp_path / "net.py", "from app import dense as build\n")))
    assert len(Predictor(run).guess([[[0, 9], [0, 9]]])) == 3
    assert sys.modules["app"] is ours


def test_a_users_trainers_is_named_where_it_hides_ours(tmp_path, storage):
    theirs = write(tmp_path / "trainers/__init__.py", "")
    assert run([*PROGRAMS["module"], "runs"], tmp_path, on_the_path=False).returncode == 0
    refused = run([*PROGRAMS["command"], "runs", "--json"], tmp_path)
    assert refused.returncode == 2 and str(theirs) in json.loads(refused.stdout)["error"]
    imported = run([sys.executable, "-c", "from sketchray import Batches"], tmp_path)
    assert f"ImportError: {theirs} hides" in imported.stderr
