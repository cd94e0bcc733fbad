import json
import subprocess
import sys
import tempfile
import uuid

import psutil
import pytest

from app.cluster import gpu_locks, local
from tests.fake_nvml import pynvml
from tests.helpers import ROOT
from tests.processes import kill_tree
from trainers import gpus


@pytest.fixture
def nodes(monkeypatch):
    """The address of a head with no CPUs, and a way to give orders to nodes.py."""
    for name, value in (local.ENVIRONMENT | {"RAY_AUTH_TOKEN": "t" * 32}).items():
        monkeypatch.setenv(name, value)
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        command, pipe = [sys.executable, "-m", "tests.app.nodes", folder], subprocess.PIPE
        process = psutil.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT)

        def order(*words):
            print(*words, file=process.stdin, flush=True)
            reply = process.stdout.readline().strip()
            assert reply
            return reply

        yield process.stdout.readline().strip(), order
        kill_tree(process)


@pytest.fixture
def machine(monkeypatch):
    """Describe the GPUs that this process and its children see. Gives their UUIDs."""
    monkeypatch.setattr(gpus, "pynvml", pynvml)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/fake_nvml"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    names = [f"GPU-{uuid.uuid4()}" for _ in range(6)]

    def describe(*found):
        described = [gpu | {"uuid": name} for gpu, name in zip(found, names, strict=False)]
        monkeypatch.setenv("FAKE_GPUS", json.dumps(described))
        return names[: len(found)]

    yield describe
    for name in names:
        (gpu_locks.LOCK_FOLDER / f"sketchray-{name}.lock").unlink(missing_ok=True)


@pytest.fixture
def scoring_here(monkeypatch):
    """Lets a command score in this process, where TensorFlow's threads may be set already."""
    monkeypatch.setattr("trainers.training.devices.set_up_devices", lambda *_: None)
