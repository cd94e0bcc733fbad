"""sketch-rnn's .npz: for each drawing an array of (dx, dy, pen lifted afterwards).

The arrays are pickled. A pickle can name any function, so this one gets none but stand-ins for
NumPy's three array constructors. They only note their arguments, which are then checked.
"""

import io
import pickle
from typing import Any

import numpy as np

from trainers.data.formats.documents import Record
from trainers.data.sources import SourceFile
from trainers.data.streams import unpacked_blocks
from trainers.errors import InputError

_CONSTRUCTORS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    *((f"numpy.{core}.multiarray", "_reconstruct") for core in ("core", "_core")),
}


class _Noted:
    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _CONSTRUCTORS:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only arrays are read")
        return _Noted


def read_sketch_rnn(file: SourceFile) -> list[Record]:
    stream = io.BytesIO(b"".join(unpacked_blocks(file)))
    try:
        try:
            arrays = list(np.load(stream, allow_pickle=False))
        except ValueError:
            stream.seek(0)
            header = np.lib.format
            is_first = header.read_magic(stream) == (1, 0)
            (header.read_array_header_1_0 if is_first else header.read_array_header_2_0)(stream)
            arrays = list(map(_array, _Unpickler(stream, encoding="latin1").load().state[-1]))
        return [{"drawing": _strokes(array)} for array in arrays]
    except Exception as error:
        raise InputError(
            f"{file} isn't sketch-rnn's list of (dx, dy, lift) arrays: {error}."
        ) from error


def _array(noted: _Noted) -> np.ndarray:
    _, shape, kind, is_fortran, data = noted.state
    dtype = np.dtype(kind.state[1] + kind.arguments[0])
    if dtype.kind not in "iuf":
        raise ValueError(f"an array holds {dtype}")
    values = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype)
    return values.reshape(shape, order="F" if is_fortran else "C")


def _strokes(moves: np.ndarray) -> list[Any]:
    if moves.ndim != 2 or moves.shape[1] != 3:
        raise ValueError(f"an array has the shape {moves.shape}")
    points = moves[:, :2].cumsum(axis=0, dtype=float)
    return [stroke.T.tolist() for stroke in np.split(points, np.flatnonzero(moves[:-1, 2]) + 1)]
