import subprocess
import sys
import tempfile

import psutil
import pytest

from app.cluster import local
from tests.helpers import ROOT
from tests.processes import kill_tree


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
