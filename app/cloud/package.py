"""What a cluster's nodes install: this very Sketchray as a wheel, and its libraries' versions."""

import base64
import hashlib
import zipfile
from importlib.metadata import distribution, distributions, version
from pathlib import Path

from ..cluster import own_code

WHEEL = "Wheel-Version: 1.0\nGenerator: sketchray\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def wheel_name() -> str:
    return f"sketchray-{version('sketchray')}-py3-none-any.whl"


def write_package(folder: Path) -> None:
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / wheel_name(), "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in _wheel_files().items():
            wheel.writestr(name, data)
    # A local version, such as 1.0+cpu, is in no index.
    pins = {d.name: d.version for d in distributions() if "+" not in d.version}
    lines = [f"{name}=={pins[name]}\n" for name in sorted(pins) if name != "sketchray"]
    (folder / "constraints.txt").write_text("".join(lines))


def _wheel_files() -> dict[str, bytes]:
    """From the installed files, since there may be no checkout to build from."""
    installed, info = distribution("sketchray"), f"sketchray-{version('sketchray')}.dist-info"
    texts = {name: installed.read_text(name) or "" for name in ("METADATA", "entry_points.txt")}
    files = own_code.files((*own_code.PACKAGES, "dashboard"))
    files |= {f"{info}/{name}": text.encode() for name, text in (texts | {"WHEEL": WHEEL}).items()}
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    return files | {f"{info}/RECORD": "".join([*record, f"{info}/RECORD,,\n"]).encode()}


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
