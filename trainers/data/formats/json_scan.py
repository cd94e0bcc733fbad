"""Split JSON text into records, and records into the values of chosen keys."""

import numpy as np

from trainers.data.formats.lines import (
    NEWLINE,
    QUOTE,
    SPACE,
    count_newlines,
    end_of_whole_lines,
    find_either,
)
from trainers.strokes.jit import inline, kernel
from trainers.strokes.problems import Problem

OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT, COMMA, COLON, BACKSLASH = b"[]{},:\\"
_NULL = np.frombuffer(b"null", np.uint8)


@kernel
def scan_json(
    text: np.ndarray, is_last: bool, by_line: bool, keys: np.ndarray, key_offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int]:
    """Return the fields of a `Scan`, of lines or of the items after a list's opening bracket.

    Slot k gets the value of the k-th key. A record that is a list goes whole to slot 0.
    """
    text = text[: end_of_whole_lines(text, is_last or not by_line)]
    spans = np.empty((1024, len(key_offsets) - 1, 2), np.int64)
    lines = np.empty(1024, np.int64)
    problems = np.empty(1024, np.uint8)
    at = line = rows = 0
    while at < len(text):
        end = find_either(text, at, NEWLINE, NEWLINE) if by_line else _value_end(text, at)
        if not by_line and (end == len(text) or text[end] != COMMA):
            if not is_last or end == len(text):
                break
            if text[end] != CLOSE_LIST or _skip_space(text, end + 1) < len(text):
                break  # The reader reports what is left over.
        if rows == len(lines):
            spans = np.concatenate((spans, spans))
            lines = np.concatenate((lines, lines))
            problems = np.concatenate((problems, problems))
        start = _skip_space(text[:end], at)
        if start < end:
            lines[rows] = line + count_newlines(text[at:start])
            problems[rows] = _split(text[:end], start, keys, key_offsets, spans[rows]).value
            rows += 1
        line += 1 if by_line else count_newlines(text[at:end])
        at = end + 1 if end < len(text) and text[end] != CLOSE_LIST else len(text)
    return spans[:rows], lines[:rows], problems[:rows], line, at


@inline
def _split(
    text: np.ndarray, at: int, keys: np.ndarray, key_offsets: np.ndarray, spans: np.ndarray
) -> Problem:
    """Read the record at `at`, and note in `spans` where the value of each key lies."""
    for slot in range(len(spans)):
        spans[slot, 0] = spans[slot, 1] = 0
    if text[at] == OPEN_LIST:
        spans[0, 0], spans[0, 1] = at, len(text)
        return Problem.NONE
    if text[at] != OPEN_OBJECT:
        return Problem.SYNTAX
    while True:
        key = _skip_space(text, at + 1)
        if key < len(text) and text[key] != QUOTE:
            return Problem.SYNTAX
        key_end = _string_end(text, key)
        colon = _skip_space(text, key_end + 1)
        start = _skip_space(text, colon + 1)
        end = at = _value_end(text, start)
        if at >= len(text):
            return Problem.CUT_OFF
        if text[colon] != COLON or start == end or text[at] == CLOSE_LIST:
            return Problem.SYNTAX
        while text[end - 1] <= SPACE:
            end -= 1
        if text[start] == QUOTE:
            if _string_end(text, start) != end - 1:
                return Problem.SYNTAX
            start, end = start + 1, end - 1
        elif _equal(text[start:end], _NULL):
            end = start
        for slot in range(len(spans)):
            if _equal(text[key + 1 : key_end], keys[key_offsets[slot] : key_offsets[slot + 1]]):
                spans[slot, 0], spans[slot, 1] = start, end
        if text[at] == CLOSE_OBJECT:
            return Problem.NONE if _skip_space(text, at + 1) == len(text) else Problem.SYNTAX


@inline
def _value_end(text: np.ndarray, at: int) -> int:
    """Return the index of the comma or closing bracket after the value at `at`, or the length."""
    depth = 0
    while at < len(text):
        byte = text[np.uint64(at)]
        if byte == QUOTE:
            at = _string_end(text, at)
        depth += int(byte | 32 == OPEN_OBJECT) - int(byte | 32 == CLOSE_OBJECT)  # [ | 32 is {
        if depth < 0 or (depth == 0 and byte == COMMA):
            return at
        at += 1
    return len(text)


@inline
def _string_end(text: np.ndarray, quote: int) -> int:
    at = find_either(text, quote + 1, QUOTE, BACKSLASH)
    while at < len(text) and text[at] == BACKSLASH:
        at = find_either(text, at + 2, QUOTE, BACKSLASH)
    return at


@inline
def _skip_space(text: np.ndarray, at: int) -> int:
    while at < len(text) and text[at] <= SPACE:
        at += 1
    return at


@inline
def _equal(one: np.ndarray, other: np.ndarray) -> bool:
    at = 0
    while at < min(len(one), len(other)) and one[at] == other[at]:
        at += 1
    return at == len(one) == len(other)
