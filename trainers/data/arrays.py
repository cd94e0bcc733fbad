"""Between Arrow's arrays of bytes and the (data, offsets) pairs that kernels take."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainers.strokes.jit import inline, kernel


class Cells(NamedTuple):
    """Cell i is `data[offsets[i]:offsets[i + 1]]`."""

    data: np.ndarray
    offsets: np.ndarray


def to_arrow(data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def from_arrow(array: pa.Array | pa.ChunkedArray) -> Cells:
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if array.type not in (pa.large_binary(), pa.large_string()):
        array = array.cast(pa.large_binary())
    _, offsets, data = array.buffers()
    spans = read_only(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    return Cells(read_only(data or b""), spans)


def read_only(buffer: bytes | pa.Buffer, dtype: type = np.uint8) -> np.ndarray:
    """Return a read-only view. Numba would compile a kernel again for a writable array."""
    array: np.ndarray = np.frombuffer(buffer, dtype)
    array.flags.writeable = False
    return array


def cut(text: np.ndarray, spans: np.ndarray) -> pa.Array:
    """Return a copy of each (start, end) span of `text`."""
    return to_arrow(*_cut(text, np.ascontiguousarray(spans)))


@kernel
def _cut(text: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.zeros(len(spans) + 1, np.int64)
    for row in range(len(spans)):
        offsets[row + 1] = offsets[row] + spans[row, 1] - spans[row, 0]
    data = np.empty(offsets[-1], np.uint8)
    for row in range(len(spans)):
        copy_bytes(text, spans[row, 0], spans[row, 1], data, offsets[row])
    return data, offsets


@inline
def copy_bytes(source: np.ndarray, start: int, end: int, target: np.ndarray, at: int) -> int:
    """Copy `source[start:end]` to `target[at:]`. Returns where the copy ends."""
    # Unsigned indices spare Numba's handling of negative ones, which lets the loop vectorise.
    for i in range(end - start):
        target[np.uint64(at + i)] = source[np.uint64(start + i)]
    return at + end - start
