"""A cluster for a test's commands to join."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager

import psutil
import pytest

from app.cluster import local
from tests.helpers import ROOT
from tests.processes import kill_tree


@contextmanager
def bare_head():
    """Gives the address of a head with no CPUs, and a function that sends orders to nodes.py."""
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
    ):
        for name, value in (local.ENVIRONMENT | {"RAY_AUTH_TOKEN": "t" * 32}).items():
            patch.setenv(name, value)
        command = [sys.executable, "-m", "tests.nodes", folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = psutil.Popen(command, **pipes, text=True, cwd=ROOT)

        def order(*words):
            print(*words, file=process.stdin, flush=True)
            reply = process.stdout.readline().strip()
            assert reply
            return reply

        try:
            yield process.stdout.readline().strip(), order
        finally:
            kill_tree(process)
