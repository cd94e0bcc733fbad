import subprocess
import sys

import pytest

from tests.helpers import ROOT, write

START = """
import sys
from app.cluster import local

local.set_environment()
local.set_environment = lambda: None
import ray
from ray._private import services

open(sys.argv[1], "a").write(f'exec {services.RAYLET_EXECUTABLE} "$@"')
services.RAYLET_EXECUTABLE = sys.argv[1]
with local.private_ray(1, []):
    print(ray.get(ray.remote(lambda: 6 * 7).remote()))
"""


@pytest.mark.slow
def test_a_raylet_that_dies_while_it_starts_is_started_again(tmp_path):
    dies_twice = '#!/bin/sh\necho >> "$0.starts"\n[ $(wc -l < "$0.starts") -le 2 ] && kill -9 $$\n'
    raylet = write(tmp_path / "raylet", dies_twice)
    raylet.chmod(0o755)
    command = [sys.executable, "-c", START, raylet]
    assert subprocess.check_output(command, cwd=ROOT, timeout=120).split()[-1] == b"42"
    assert (tmp_path / "raylet.starts").read_text() == "\n" * 3
