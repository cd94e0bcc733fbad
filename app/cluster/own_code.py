"""Sketchray's own code, as it is sent to a cluster or run in a child process."""

import io
import os
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
PACKAGES = ("app", "sketchray", "trainers")
SUFFIXES = (".py", ".yaml", ".txt", ".js", ".css", ".html", ".svg", ".sh")


def start_module(
    name: str, environment: Mapping[str, str] | None = None, **options: Any
) -> "subprocess.Popen[bytes]":
    """Run one of our modules as a program. `options` are Popen's.

    It finds this very Sketchray, even if that isn't installed, and nothing in the current folder.
    """
    variables = dict(os.environ if environment is None else environment)
    path = filter(None, [str(ROOT), variables.get("PYTHONPATH")])
    variables["PYTHONPATH"] = os.pathsep.join(path)
    return subprocess.Popen([sys.executable, "-P", "-m", name], env=variables, **options)


def files(packages: tuple[str, ...] = PACKAGES) -> dict[str, bytes]:
    return {
        file.relative_to(ROOT).as_posix(): file.read_bytes()
        for package in packages
        for file in sorted((ROOT / package).rglob("*"))
        if file.suffix in SUFFIXES
    }


def archive(more: dict[str, bytes] | None = None) -> bytes:
    """Return a zip file for Ray's `working_dir`.

    The same files give the same bytes, so Ray caches it.
    """
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        for name, data in (files() | (more or {})).items():
            zipped.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
