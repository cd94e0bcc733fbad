"""The package works outside the checkout. Its dependencies are borrowed, so this needs no index."""

import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.helpers import ROOT, Command, write


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installs_and_runs_the_demo(route, tmp_path, storage):
    environment = tmp_path / "venv"
    venv.create(environment)
    packages = next(environment.glob("lib/*/site-packages"))
    write(packages / "borrowed.pth", sysconfig.get_path("purelib"))
    target = f"git+file://{ROOT}"
    if route == "wheel":
        subprocess.run(
            [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT], check=True
        )
        target = next(tmp_path.glob("*.whl"))
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    subprocess.run(
        [environment / "bin/python", "-m", "pip", "install", *offline, target], check=True
    )

    write(tmp_path / "project/trainers/__init__.py", "raise ImportError('the user has one too')")
    program = [environment / "bin/sketchray"]
    summary = (
        Command("demo", "--epochs", 2, program=program, cwd=tmp_path / "project").finish().json
    )
    assert summary["status"] == "finished" and summary["metrics"]["top1"] > 0.8
    assert (packages / "trainers/training/__pycache__").exists()
