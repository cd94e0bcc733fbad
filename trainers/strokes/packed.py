"""Drawings as bytes, laid out as in Google's .bin files.

A drawing is a uint16 count of strokes. Each stroke is a uint16 count n, then n x bytes and n y
bytes. Counts are little-endian and never zero.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from trainers.strokes.jit import inline

Drawing = Sequence[Sequence[Sequence[int]]]  # [[xs, ys], ...], with coordinates from 0 to 255


class Packed(NamedTuple):
    """Drawing i is `data[offsets[i]:offsets[i + 1]]`. Kernels trust that each is well-formed."""

    data: np.ndarray
    offsets: np.ndarray
    # For each drawing, how many of its source's units a stored one is. None means 1 for all.
    scales: np.ndarray | None = None

    def part(self, start: int, stop: int) -> "Packed":
        """Return the drawings from `start` up to `stop`, without copying them."""
        scales = None if self.scales is None else self.scales[start:stop]
        return Packed(self.data, self.offsets[start : stop + 1], scales)

    def drawing(self, row: int) -> Drawing:
        return unpack(self.data[self.offsets[row] : self.offsets[row + 1]].tobytes())


def pack(drawings: Iterable[Drawing]) -> Packed:
    data = bytearray()
    offsets = [0]
    for drawing in drawings:
        if not drawing or any(not len(xs) or len(xs) != len(ys) for xs, ys in drawing):
            raise ValueError("a drawing needs strokes, and a stroke as many xs as ys")
        data += len(drawing).to_bytes(2, "little")
        for xs, ys in drawing:
            data += len(xs).to_bytes(2, "little") + bytes(list(xs)) + bytes(list(ys))
        offsets.append(len(data))
    return Packed(np.frombuffer(data, np.uint8), np.array(offsets, np.int64))


def scribbles(count: int) -> Packed:
    """Return generated drawings, always the same, to try a model on."""
    rng = np.random.default_rng(0)
    return pack(rng.integers(0, 256, (1 + i % 4, 2, 2 + i % 7)).tolist() for i in range(count))


def unpack(data: bytes) -> Drawing:
    strokes = []
    at = 2
    while at < len(data):
        count = int.from_bytes(data[at : at + 2], "little")
        middle, end = at + 2 + count, at + 2 + 2 * count
        strokes.append([list(data[at + 2 : middle]), list(data[middle:end])])
        at = end
    return strokes


@inline
def read_count(data: np.ndarray, at: int) -> int:
    return int(np.int64(data[at]) | np.int64(data[at + 1]) << 8)


@inline
def write_count(data: np.ndarray, at: int, count: int) -> None:
    data[at] = count & 0xFF
    data[at + 1] = count >> 8


@inline
def measure(data: np.ndarray, start: int) -> tuple[int, bool]:
    """Return the end of the untrusted drawing at `start`, and whether it has no zero counts.

    The end is -1 if the drawing runs past the end of `data`.
    """
    at = start + 2
    strokes = 0
    is_well_formed = True
    if at <= len(data):
        strokes = read_count(data, start)
        is_well_formed = strokes > 0
    while strokes > 0 and at + 2 <= len(data):
        count = read_count(data, at)
        is_well_formed = is_well_formed and count > 0
        at += 2 + 2 * count
        strokes -= 1
    return (at if strokes == 0 and at <= len(data) else -1), is_well_formed
