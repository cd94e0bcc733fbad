"""Hashes, random numbers and shuffles that are pure functions of a key.

Stored datasets and resumed runs depend on these exact values.
"""

import numpy as np

from trainers.strokes.jit import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@kernel
def mix(key: np.uint64, value: np.uint64) -> np.uint64:
    """Fold a value into a key, through SplitMix64's finaliser."""
    z = (np.uint64(key) ^ np.uint64(value)) + _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def derive_key(*parts: int) -> np.uint64:
    return np.random.SeedSequence(parts).generate_state(1, np.uint64)[0]


@kernel
def uniform(key: np.uint64, draw: int) -> float:
    """The key's `draw`-th number, in [-1, 1)."""
    return float(mix(key, draw) >> np.uint64(11)) / 2.0**52 - 1.0


@kernel
def hash_each(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each span of bytes."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        start, end = offsets[row], offsets[row + 1]
        state = mix(np.uint64(0), end - start)
        for first in range(start, end, 8):
            word = np.uint64(0)
            for at in range(first, min(first + 8, end)):
                word = (word << np.uint64(8)) | np.uint64(data[np.uint64(at)])
            state = mix(state, word)
        hashes[row] = state
    return hashes


@kernel
def permute(positions: np.ndarray, count: int, key: np.uint64) -> np.ndarray:
    """Where `positions` lead in the key's shuffle of range(count), without storing the shuffle.

    A Feistel network permutes the next power of four. It is applied again until the result falls
    below `count`, which takes under four tries on average.
    """
    half = np.uint64(1)
    while (np.uint64(1) << (half + half)) < np.uint64(count):
        half += np.uint64(1)
    mask = (np.uint64(1) << half) - np.uint64(1)
    rows = np.empty(len(positions), np.int64)
    for i in range(len(positions)):
        value = np.uint64(positions[i] % count)
        while True:
            left, right = value >> half, value & mask
            for turn in range(6):
                left, right = right, left ^ (mix(key + np.uint64(turn) * _GOLDEN, right) & mask)
            value = (left << half) | right
            if value < np.uint64(count):
                break
        rows[i] = value
    return rows
