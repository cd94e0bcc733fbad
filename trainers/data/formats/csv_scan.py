"""Split CSV text into fields.

General CSV parsers let one unclosed quote swallow the rows after it. Here it spoils only its own
line, and every row keeps its line number.
"""

import numpy as np

from trainers.data.formats.lines import (
    NEWLINE,
    QUOTE,
    RETURN,
    SPACE,
    count_newlines,
    end_of_whole_lines,
    find_either,
)
from trainers.strokes.jit import inline, kernel
from trainers.strokes.problems import Problem

LOOK_AHEAD = 1 << 20  # how far a quoted field may run on over further lines


@kernel
def scan_csv(
    text: np.ndarray, is_last: bool, delimiter: int, slots: np.ndarray, roles: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int]:
    """Return the fields of a `Scan`. Column c goes to `slots[c]`, or nowhere if that is -1."""
    text = text[: end_of_whole_lines(text, is_last)]
    most = count_newlines(text) + 1
    spans = np.empty((most, roles, 2), np.int64)
    lines = np.empty(most, np.int64)
    problems = np.empty(most, np.uint8)
    at = line = rows = 0
    while at < len(text):
        line_end = find_either(text, at, NEWLINE, NEWLINE)
        end, problem, blank = _split(text[:line_end], at, delimiter, slots, spans[rows])
        if problem == Problem.CUT_OFF:  # A quote is open. See whether a later line closes it.
            limit = min(len(text), line_end + LOOK_AHEAD)
            end, again, _ = _split(text[:limit], at, delimiter, slots, spans[rows])
            if again == Problem.CUT_OFF and limit == len(text) and not is_last:
                break
            if again == Problem.NONE:
                problem = again
            else:
                _split(text[:line_end], at, delimiter, slots, spans[rows])
        lines[rows] = line
        problems[rows] = problem.value
        rows += not blank
        end = end if problem == Problem.NONE else line_end
        line += 1 + count_newlines(text[line_end:end])
        at = min(end + 1, len(text))
    return spans[:rows], lines[:rows], problems[:rows], line, at


@inline
def _split(
    text: np.ndarray, at: int, delimiter: int, slots: np.ndarray, spans: np.ndarray
) -> tuple[int, Problem, bool]:
    """Read one row. Returns where it ends, its problem, and whether all its fields are empty."""
    for slot in range(len(spans)):
        spans[slot, 0] = spans[slot, 1] = 0
    column = 0
    blank = True
    while True:
        start = at = _skip_padding(text, at)
        if at < len(text) and text[at] == QUOTE:
            start = at + 1
            end = find_either(text, start, QUOTE, QUOTE)
            while end + 1 < len(text) and text[end + 1] == QUOTE:
                end = find_either(text, end + 2, QUOTE, QUOTE)
            if end == len(text):
                return end, Problem.CUT_OFF, False
            at = _skip_padding(text, end + 1)
            if at < len(text) and text[at] != delimiter and text[at] != NEWLINE:
                return at, Problem.FIELDS, False
        else:
            end = at = find_either(text, at, delimiter, NEWLINE)
            while end > start and text[end - 1] <= SPACE:
                end -= 1

        blank = blank and end == start
        if column >= len(slots):
            if end > start:
                return at, Problem.FIELDS, False
        elif slots[column] >= 0:
            spans[slots[column], 0], spans[slots[column], 1] = start, end
        column += 1
        if at == len(text) or text[at] == NEWLINE:
            for absent in range(column, len(slots)):
                if slots[absent] >= 0:
                    return at, Problem.FIELDS, blank
            return at, Problem.NONE, blank
        at += 1


@inline
def _skip_padding(text: np.ndarray, at: int) -> int:
    while at < len(text) and (text[at] == SPACE or text[at] == RETURN):
        at += 1
    return at
