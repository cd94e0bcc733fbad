"""What a cluster's nodes install: this very Sketchray, its Python, and its libraries' versions."""

import base64
import hashlib
import json
import platform
import re
import shutil
import subprocess
import zipfile
from importlib.metadata import distribution, distributions, version
from pathlib import Path

from ..cluster import own_code

WHEEL = "Wheel-Version: 1.0\nGenerator: sketchray\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
# A version such as 1.0+cpu or 1.0.dev0 was built elsewhere, and an index may not have it.
_RELEASED = re.compile(r"[\d.]+((a|b|rc|\.post)\d+)?")


def wheel_name() -> str:
    return f"sketchray-{version('sketchray')}-py3-none-any.whl"


def nodes_python() -> str:
    """Return this Python's version if uv can download it, and else the newest of its minor version.

    The minor version must match, since `fit` sends bytecode, and the pinned libraries may have no
    build for another.
    """
    ours = platform.python_version()
    minor = ours.rpartition(".")[0]
    listing = ["--only-downloads", "--all-versions", "--output-format=json"]
    found = subprocess.check_output([_uv(), "python", "list", f"cpython@{minor}", *listing])
    newest_first = [build["version"] for build in json.loads(found)]
    return ours if ours in newest_first or not newest_first else newest_first[0]


def write_package(folder: Path) -> None:
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / wheel_name(), "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in _wheel_files().items():
            wheel.writestr(name, data)
    (folder / "constraints.txt").write_text(_constraints())
    shutil.copy(_uv(), folder / "uv")
    shutil.copy(Path(__file__).with_name("watch_head.sh"), folder)


def _uv() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def _constraints() -> str:
    """Pin what is installed here. CUDA's libraries are left to the `gpu` extra.

    Those that are here may be PyTorch's, and would conflict with TensorFlow's.
    """
    names = {installed.name for installed in distributions() if installed.name} - {"sketchray"}
    return "".join(
        f"{name}=={version(name)}\n"
        for name in sorted(names)
        if _RELEASED.fullmatch(version(name)) and not name.lower().startswith("nvidia")
    )


def _wheel_files() -> dict[str, bytes]:
    """Build the wheel from the installed files, since there may be no checkout."""
    installed = distribution("sketchray")
    info = f"sketchray-{installed.version}.dist-info"
    files = own_code.files((*own_code.PACKAGES, "dashboard"))
    for name in ("METADATA", "entry_points.txt"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = WHEEL.encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    return files


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
