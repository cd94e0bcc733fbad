import subprocess
import sys
import tempfile
from contextlib import suppress

import psutil
import pytest

from app.cluster import local
from tests.helpers import ROOT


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
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                member.kill()
