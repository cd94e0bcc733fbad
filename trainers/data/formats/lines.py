"""Line-level helpers for the scanners of text."""

import numpy as np

from trainers.strokes.jit import inline
from trainers.strokes.simd import find_either16

NEWLINE, RETURN, SPACE, TAB, QUOTE = b'\n\r \t"'


@inline
def count_newlines(text: np.ndarray) -> int:
    count = 0
    for at in range(len(text)):
        count += text[at] == NEWLINE
    return count


@inline
def end_of_whole_lines(text: np.ndarray, is_last: bool) -> int:
    end = len(text)
    while not is_last and end > 0 and text[end - 1] != NEWLINE:
        end -= 1
    return end


@inline
def find_either(text: np.ndarray, at: int, one: int, other: int) -> int:
    """Return the first index from `at` that holds one of two bytes, or the length."""
    while at + 16 <= len(text):
        place = find_either16(text, at, one, other)
        at += place
        if place < 16:
            return at
    while at < len(text) and text[np.uint64(at)] != one and text[np.uint64(at)] != other:
        at += 1
    return at
