"""sketch-rnn's .npz: for each drawing an array of (dx, dy, pen lifted afterwards).

The arrays are pickled. A pickle can name any function, so this one gets none but stand-ins for
NumPy's three array constructors. They only note their arguments, which are then checked.
"""

import io
import pickle
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from trainers.data.formats.documents import Record
from trainers.data.sources import SourceFile, opened_zip
from trainers.data.streams import unpacked_blocks
from trainers.errors import InputError
from trainers.strokes.problems import MAX_POINTS, Problem

# A part is held in memory, so its limits are tighter than those of a stream.
MAX_DRAWINGS = 1_000_000
MAX_BYTES = 1 << 30
MAX_RATIO = 100  # of the unpacked size to the packed one, once past ALWAYS_ALLOWED_BYTES
ALWAYS_ALLOWED_BYTES = 4 << 20

_CONSTRUCTORS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "_reconstruct"),
}


class _StandIn:
    """Notes what a NumPy constructor would have been given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _CONSTRUCTORS:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only arrays are read")
        return _StandIn


def read_sketch_rnn(file: SourceFile) -> list[Record]:
    """Return a record for each drawing of one part. Its strokes are made when they are read."""
    assert file.member
    _check_size(file, opened_zip(file.location, file.modified_ns).getinfo(file.member).file_size)
    stream = io.BytesIO(b"".join(unpacked_blocks(file)))
    records = []
    total_bytes = 0
    try:
        for moves in _arrays(stream):
            if moves.ndim != 2 or moves.shape[1] != 3 or moves.dtype.kind not in "iuf":
                raise ValueError(f"an array has the shape {moves.shape} and holds {moves.dtype}")
            total_bytes += moves.nbytes  # A pickle may refer to one array any number of times.
            _check_size(file, total_bytes)
            is_too_large = len(moves) > MAX_POINTS
            drawing = Problem.TOO_LARGE if is_too_large else partial(_strokes, moves)
            records.append({"drawing": drawing})
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{file} isn't sketch-rnn's list of (dx, dy, lift) arrays: {error}."
        ) from error
    return records


def _check_size(file: SourceFile, unpacked_bytes: int) -> None:
    limit = min(MAX_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * file.size))
    if unpacked_bytes > limit:
        raise InputError(
            f"{file} unpacks to more than {limit >> 20:,} MiB, which is the limit for its size. "
            "If you trust it, save it without compression, in parts of under 1 GiB.",
            code="too_large",
        )


def _arrays(stream: io.BytesIO) -> Iterable[np.ndarray]:
    """Return the rows of a .npy file, which is either a plain array or a pickle of arrays."""
    npy = np.lib.format
    is_version_1 = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    if not dtype.hasobject:
        rows = np.frombuffer(stream.read(), dtype).reshape(shape, order="F" if is_fortran else "C")
        return _within_limit(rows)
    *_, stand_ins = _Unpickler(stream, encoding="latin1").load().state
    return map(_rebuild, _within_limit(stand_ins))


def _within_limit(drawings: Any) -> Any:
    if len(drawings) > MAX_DRAWINGS:
        raise ValueError(f"it has more than {MAX_DRAWINGS:,}")
    return drawings


def _rebuild(array: _StandIn) -> np.ndarray:
    _version, shape, pickled_dtype, is_fortran, data = array.state
    _version, byte_order, *_ = pickled_dtype.state
    type_code, *_ = pickled_dtype.arguments
    if isinstance(data, str):  # Python 2 pickled bytes as text.
        data = data.encode("latin1")
    values = np.frombuffer(data, np.dtype(byte_order + type_code))
    return values.reshape(shape, order="F" if is_fortran else "C")


def _strokes(moves: np.ndarray) -> list[Any]:
    """Return [[xs, ys], ...] for rows of (dx, dy, pen lifted afterwards)."""
    points = moves[:, :2].cumsum(axis=0, dtype=float)
    stroke_starts = np.flatnonzero(moves[:-1, 2]) + 1
    return [stroke.T.tolist() for stroke in np.split(points, stroke_starts)]
