"""Hashes, random numbers and shuffles that are pure functions of a key.

Stored datasets and resumed runs depend on these exact values.
"""

import numpy as np

from trainers.strokes.jit import inline, kernel

_ONE, _GOLDEN = np.uint64(1), np.uint64(0x9E3779B97F4A7C15)


@inline
def mix(key: np.uint64, value: np.uint64) -> np.uint64:
    """Fold a value into a key, through SplitMix64's finaliser."""
    z = (np.uint64(key) ^ np.uint64(value)) + _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def derive_key(*parts: int) -> np.uint64:
    return np.random.SeedSequence(parts).generate_state(1, np.uint64)[0]


@inline
def uniform(key: np.uint64, draw: int) -> float:
    """Return the key's `draw`-th number, in [-1, 1)."""
    return float(mix(key, draw) >> np.uint64(11)) / 2.0**52 - 1.0


@kernel
def hash_each(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each span of bytes."""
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
    """Return where `positions` lead in the key's shuffle of range(count), which is never stored.

    A Feistel network permutes the next power of two. It is applied again until the result falls
    below `count`, which takes under two tries on average.
    """
    bits = 2
    while 1 << bits < count:
        bits += 1
    rows = np.empty(len(positions), np.int64)
    pending = np.empty(len(positions), np.int64)
    values = np.empty(len(positions), np.uint64)
    for i in range(len(positions)):
        values[i] = positions[i] % count
        pending[i] = i
    left = len(positions)
    while left:
        for turn in range(6):
            # The halves may differ by a bit, and swap places in each round.
            low_bits = np.uint64((bits + turn % 2) // 2)
            high_bits = np.uint64(bits) - low_bits
            round_key = mix(key, np.uint64(turn))
            low_mask, high_mask = (_ONE << low_bits) - _ONE, (_ONE << high_bits) - _ONE
            for i in range(left):
                low, high = values[i] & low_mask, values[i] >> low_bits
                values[i] = low << high_bits | (high ^ mix(round_key, low)) & high_mask
        tried = left
        left = 0
        for i in range(tried):
            rows[pending[i]] = values[i]
            values[left] = values[i]
            pending[left] = pending[i]
            left += values[i] >= np.uint64(count)
    return rows
