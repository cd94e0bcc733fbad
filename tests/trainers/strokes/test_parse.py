import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainers.data.arrays import from_arrow
from trainers.strokes.parse import parse_drawings
from trainers.strokes.problems import MAX_POINTS, MAX_STROKES, Problem

coordinates = st.integers(0, 255)
strokes = st.lists(st.tuples(coordinates, coordinates), min_size=1, max_size=12)
drawings = st.lists(strokes, min_size=1, max_size=5)


def parse(text, as_points=False):
    text = text.encode() if isinstance(text, str) else text
    packed, problems = parse_drawings(*from_arrow(pa.array([text])), as_points)
    return Problem(problems[0]) or packed.drawing(0)


def as_axes(drawing):
    return [[list(axis) for axis in zip(*stroke, strict=True)] for stroke in drawing]


@given(drawings, st.sampled_from([{}, {"separators": ",:"}, {"indent": "\t"}]))
def test_simplified_drawings_come_out_as_they_went_in(drawing, style):
    assert parse(json.dumps(as_axes(drawing), **style)) == as_axes(drawing)
    assert parse(json.dumps(drawing, **style), as_points=True) == as_axes(drawing)


@st.composite
def damaged_text(draw):
    text = json.dumps(as_axes(draw(drawings)), separators=draw(st.sampled_from([",:", None])))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(text)))
        insert = draw(st.text("[], 0129.eE+-\n", max_size=3))
        text = text[:at] + insert + text[at + draw(st.integers(0, 3)) :]
    return text


@given(damaged_text())
def test_agrees_with_json_loads_on_what_it_accepts(text):
    result = parse(text)
    if isinstance(result, Problem):
        return
    loaded = [stroke for stroke in json.loads(text) if stroke and stroke[0]]
    values = [value for stroke in loaded for axis in stroke[:2] for value in axis]
    timed = any(len(stroke) > 2 and stroke[2] for stroke in json.loads(text))
    if all(value in range(256) for value in values) and not timed:
        assert result == [stroke[:2] for stroke in loaded]
    else:
        assert len(result) == len(loaded)


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=2), st.sampled_from(["{!r}", "{:.17e}"]))
def test_reads_floats_as_json_loads_does(xs, form):
    """A dot between two others far apart lands where its value says."""
    text = f"[[[-1e6], [0]], [[1e6], [0]], [[{form.format(xs[0])}], [0]]]"
    assert abs(parse(text)[2][0][0] - (xs[0] + 1e6) / 2e6 * 255) <= 0.5 + 1e-6


@given(st.binary(max_size=60) | st.text("[],0123 .-e", max_size=60), st.booleans())
def test_any_bytes_give_a_problem_or_a_whole_drawing(text, as_points):
    result = parse(text, as_points)
    assert isinstance(result, Problem) or all(len(xs) == len(ys) > 0 for xs, ys in result)


@pytest.mark.parametrize("twelve", ["12", "12.0", "12.000000000000000000000", "1.2e1", "120E-1"])
def test_spellings_of_a_whole_number(twelve):
    assert parse(f"[[[{twelve}, 3], [4, 5]]]") == [[[12, 3], [4, 5]]]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[[[1, 2], [3, ", Problem.CUT_OFF),
        ("[[[1, 2], [3, 4]]", Problem.CUT_OFF),
        ("[[[1, 2], [3]]]", Problem.UNEQUAL),
        ("[]", Problem.NO_STROKES),
        ("[[[], []]]", Problem.NO_STROKES),
        ("", Problem.NO_STROKES),
        ("[[[NaN], [1]]]", Problem.NOT_FINITE),
        ("[[[-Infinity], [1]]]", Problem.NOT_FINITE),
        ("[[[1e999], [1]]]", Problem.NOT_FINITE),
        ("[[[01, 2], [3, 4]]]", Problem.SYNTAX),
        ("[[[1, 2,], [3, 4]]]", Problem.SYNTAX),
        ("[[[1, 2], [3, 4]],]", Problem.SYNTAX),
        ("[[[1, 2], [3, 4]]] x", Problem.SYNTAX),
        ("[[1, 2], [3, 4]]", Problem.SHAPE),
        pytest.param("[" * 100_000, Problem.NESTING, id="deep"),
        pytest.param(str([[[1] * (MAX_POINTS + 1)] * 2]), Problem.TOO_LARGE, id="points"),
        pytest.param(str([[[1], [1]]] * (MAX_STROKES + 1)), Problem.TOO_LARGE, id="strokes"),
    ],
)
def test_names_the_problem(text, problem):
    assert parse(text) == problem


def test_the_largest_scribble_allowed_fits():
    points = np.random.default_rng(0).uniform(0, 999, (MAX_STROKES, 2, MAX_POINTS // MAX_STROKES))
    assert len(parse(str(points.tolist()))) == MAX_STROKES
