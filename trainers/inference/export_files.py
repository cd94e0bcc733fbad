"""The files that an export writes. This loads no model, so a job's client can check them too."""

from pathlib import Path

from trainers.errors import InputError
from trainers.runs.model_card import card_beside
from trainers.storage import Location

ONNX_MODULE = Path(__file__).with_name("sketchray_onnx.py")


def module_beside(out: Location) -> Location:
    """Return where an ONNX export's Python module goes. The exports in one folder share it."""
    return out.parent / ONNX_MODULE.name


def export_files(out: Location, with_module: bool) -> list[Location]:
    """Return the model's file or folder, and the files that go beside it."""
    files = [out, card_beside(out)]
    return [*files, module_beside(out)] if with_module else files


def check_free(out: Location, with_module: bool) -> None:
    """Raise InputError if exporting to `out` would replace a file."""
    if taken := [path for path in (out, card_beside(out)) if path.exists()]:
        raise InputError(
            f"{taken[0]} exists. Delete it, or choose another --out.", code="would_overwrite"
        )
    module = module_beside(out)
    if with_module and module.exists() and module.read() != ONNX_MODULE.read_bytes():
        raise InputError(
            f"{module} exists, and isn't today's. Delete it, or choose another --out.",
            code="would_overwrite",
        )
