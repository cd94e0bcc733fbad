"""Sketchray's own code, as it is sent to a cluster."""

import io
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = ("app", "sketchray", "trainers")
SUFFIXES = (".py", ".yaml", ".txt", ".js", ".css", ".html", ".svg")


def files(packages: tuple[str, ...] = PACKAGES) -> dict[str, bytes]:
    return {
        file.relative_to(ROOT).as_posix(): file.read_bytes()
        for package in packages
        for file in sorted((ROOT / package).rglob("*"))
        if file.suffix in SUFFIXES
    }


def archive(more: dict[str, bytes] | None = None) -> bytes:
    """A zip file for Ray's `working_dir`. The same files give the same bytes, so Ray caches it."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        for name, data in (files() | (more or {})).items():
            zipped.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
