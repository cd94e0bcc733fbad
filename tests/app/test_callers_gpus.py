"""A notebook that has built a Keras model must still get its GPUs for `fit`."""

import json
import os
import subprocess
import sys
import uuid

import pytest

from app.cluster import gpu_locks
from tests.helpers import ROOT

HOST_PID = 2**22 + 1  # No process here can have it, as within a container.
TAKE = """
import contextlib, json, sys
from app.cluster import callers_gpus, gpu_locks
from trainers.config import Resources
from trainers.errors import InputError

callers_gpus.CUDA_DEVICE = sys.argv[1]
try:
    print([gpu.index for gpu in gpu_locks.take_gpus(Resources(), contextlib.ExitStack(), str)])
except InputError as error:
    print(json.dumps(error.remedy))
"""


@pytest.fixture
def taken_by_a_child(tmp_path):
    """This process is the notebook, and has started CUDA."""
    names = []

    def take(*gpus):
        names.extend(f"GPU-{uuid.uuid4()}" for _ in gpus)
        described = [gpu | {"uuid": name} for gpu, name in zip(gpus, names[::-1], strict=False)]
        env = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
        env |= {"FAKE_GPUS": json.dumps(described), "PYTHONPATH": str(ROOT / "tests/fake_nvml")}
        command = [sys.executable, "-c", TAKE, device.name]
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=env))

    with (tmp_path / "nvidia-uvm").open("w") as device:
        yield take
    for name in names:
        (gpu_locks.LOCK_FOLDER / f"sketchray-{name}.lock").unlink(missing_ok=True)


def test_what_the_caller_holds_leaves_a_gpu_free(taken_by_a_child):
    notebook = {"pids": [os.getpid()], "each_mib": 7000, "used": 7100, "use": 60}
    in_a_container = notebook | {"pids": [HOST_PID]}
    with_no_process_listed = notebook | {"pids": []}
    with_a_stranger = notebook | {"pids": [os.getpid(), 1], "each_mib": 3000}
    a_strangers = notebook | {"pids": [1]}
    gpus = (notebook, in_a_container, with_no_process_listed, with_a_stranger, a_strangers)
    assert taken_by_a_child(*gpus) == [0, 1, 2]


def test_a_caller_that_took_all_the_memory_is_given_the_line_to_add(taken_by_a_child):
    filled = {"pids": [os.getpid()], "each_mib": 22_000, "used": 22_100}
    assert taken_by_a_child(filled) == gpu_locks.GROW_ON_DEMAND


def test_importing_sketchray_has_tensorflow_take_memory_on_demand():
    script = "import os, sketchray; print(os.environ['TF_FORCE_GPU_ALLOW_GROWTH'])"
    env = {key: value for key, value in os.environ.items() if key != "TF_FORCE_GPU_ALLOW_GROWTH"}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=env) == b"true\n"
