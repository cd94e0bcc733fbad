"""SVG and InkML give the ink that a viewer shows."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import write
from tests.trainers.data.reading import failure_of, problems_in, report_of
from trainers.data.formats.inkml import read_inkml
from trainers.data.formats.svg import read_svg
from trainers.strokes.problems import Problem

FILES = Path(__file__).with_name("files")
PEN = 'stroke="black" fill="none"'
LINE = f'<path d="M0 0L10 20" {PEN}/>'
STRAY = '<path d="M1 2L90 70L5 60" stroke="red" fill="red" {}/>'
SHEET = """<style>
    .gone { display: none } g.faded > * { opacity: 0 } #strong { visibility: hidden !important }
    [data-role=guide] { stroke: transparent; fill: none } @media print { path { display: none } }
    path:hover { display: none } ??? { display: none }
</style>"""
INVISIBLE = [
    *(
        f"<{tag}>{STRAY.format('')}</{tag}>"
        for tag in ("defs", "marker", "mask", "clipPath", "pattern", "symbol", "metadata")
    ),
    *(
        STRAY.format(attributes)
        for attributes in (
            'display="none"',
            'visibility="collapse"',
            'opacity="0.0"',
            'stroke-opacity="0" fill-opacity="0%"',
            'transform="scale(0)"',
            'style="DISPLAY : None"',
            'style="stroke: rgba(0, 0, 0, 0); fill: #0000"',
            'style="stroke-width: 0px; fill: none"',
            'style="stroke: currentColor; fill: none; color: hsl(0 0% 0% / 0)"',
            'class="a gone"',
            'id="strong" style="visibility: visible"',
            'data-role="guide"',
        )
    ),
    f'<g class="faded">{STRAY.format("")}</g>',
    f'<g visibility="hidden">{STRAY.format("")}</g>',
    f"""<g display="none">{STRAY.format('display="inline"')}</g>""",
    f'<svg width="0">{STRAY.format("")}</svg>',
    f'<x:note xmlns:x="urn:other">{STRAY.format("")}</x:note>',
    *(f"<{shape} {PEN}/>" for shape in ("path", 'path d="M5 5"', "polyline", "rect", "circle")),
    '<use href="#absent"/>',
    '<g id="loop"><use href="#loop"/></g>',
]


def svg(body, attributes=""):
    text = f'<svg xmlns="http://www.w3.org/2000/svg" {attributes}>{body}</svg>'
    return read_svg(ElementTree.fromstring(text))


def inkml(body):
    text = f'<ink xmlns="http://www.w3.org/2003/InkML">{body}</ink>'
    return read_inkml(ElementTree.fromstring(text))["drawing"]


points = st.lists(st.tuples(st.integers(-99, 999), st.integers(-99, 999)), min_size=2, max_size=5)
drawings = st.lists(points, min_size=1, max_size=3)


def as_axes(drawing):
    return [np.transpose(stroke).tolist() for stroke in drawing]


@settings(max_examples=100)
@given(drawings, st.sampled_from([PEN, 'fill="blue"']), st.data())
def test_invisible_things_leave_an_svgs_strokes_as_they_are(drawing, paint, data):
    parts = [
        f'<polyline points="{" ".join(f"{x},{y}" for x, y in stroke)}" {paint}/>'
        for stroke in drawing
    ]
    for thing in [SHEET, *data.draw(st.lists(st.sampled_from(INVISIBLE), max_size=8))]:
        parts.insert(data.draw(st.integers(0, len(parts))), thing)
    assert svg("".join(parts)) == as_axes(drawing)


def test_each_invisible_thing_has_no_ink_of_its_own():
    assert [thing for thing in INVISIBLE if svg(thing + SHEET)] == []


@pytest.mark.parametrize(
    ("body", "attributes", "end"),
    [
        (LINE, 'width="auto" height="auto" viewBox="0 0 50 50"', (10, 20)),
        (LINE, 'width="100%" height="100%" viewBox="0 0 50 50"', (10, 20)),
        (LINE, 'width="2em" height="2rem" viewBox="0 0 16 16"', (20, 40)),
        (LINE, 'width="1in" height="96" viewBox="0,0,48,48"', (20, 40)),
        (f'<line x2="10%" y2="2em" {PEN} stroke-width=".1em"/>', 'width="200"', (20, 32)),
        (f'<g visibility="hidden"><a visibility="visible">{LINE}</a></g>', "", (10, 20)),
        (f'<g transform="scale(2 1)"><g transform="rotate(90)">{LINE}</g></g>', "", (-40, 10)),
        (f'<g transform="translate(0px, 0px)" style="transform: none">{LINE}</g>', "", (10, 20)),
        (
            f'<symbol id="s" viewBox="0 0 20 20">{LINE}</symbol>'
            '<use href="#s" width="60" height="60"/>',
            "",
            (30, 60),
        ),
        ('<use href="#p" stroke="red"/><defs><path id="p" d="M0 0L7 8"/></defs>', "", (7, 8)),
        (f'<switch><foreignObject requiredExtensions="x"/>{LINE}{LINE}</switch>', "", (10, 20)),
        (f'<path d="M0 0L10 20L5" {PEN}/>', "", (10, 20)),
    ],
)
def test_what_a_viewer_shows_is_where_it_shows_it(body, attributes, end):
    assert svg(body, attributes) == [[[0, end[0]], [0, end[1]]]]


@pytest.mark.parametrize("transform", ["matrix(1 0 0)", "rotate(a)"])
def test_a_malformed_transform_is_named(tmp_path, transform):
    write(tmp_path / "cat/0.svg", f'<svg><g transform="{transform}">{LINE}</g></svg>')
    assert transform in failure_of(tmp_path, label_from="folder").message


def test_a_drawing_that_expands_too_far_is_a_bad_row():
    assert problems_in(FILES / "a_million_strokes.svg") == [Problem.TOO_LARGE]
    long_path = f'<defs><path id="p" d="M0 0{" " * 100_000}"/></defs>'
    assert svg(long_path + '<use href="#p"/>' * 100) == Problem.TOO_LARGE
    assert inkml(f"<trace>{'1 1,' * 70_000}</trace>") == Problem.TOO_LARGE


def test_files_of_one_drawing_share_the_limit_on_bad_rows(tmp_path):
    for number in range(10):
        write(tmp_path / f"cat/{number}.svg", f"<svg>{LINE if number else '<path/>'}</svg>")
    report = report_of(tmp_path, label_from="folder", max_bad_share=0.1)
    assert (report["drawings"], report["rejected"]) == (9, 1)
    assert failure_of(tmp_path, label_from="folder").setting == "data.max_bad_share"


def channels(*names):
    return "".join(f'<channel name="{name}"/>' for name in names)


def encoded(values, orders):
    """One channel's values, each explicit or a first or second difference."""
    yield f"!{values[0]}"
    for at in range(1, len(values)):
        order = min(orders[at], at)
        yield "!'\""[order] + str(np.diff(values[at - order : at + 1], order)[0])


extra_values = st.sampled_from(["T", "F", "*", "?", "7", "-1.5e2", "#1F", "'3", '"-2', "! 4"])


@settings(max_examples=100)
@given(drawings, st.permutations("XYABC"), st.data())
def test_extra_channels_leave_inkmls_strokes_as_they_are(drawing, names, data):
    traces = ""
    for xs, ys in as_axes(drawing):
        count = {"min_size": len(xs), "max_size": len(xs)}
        columns = {name: data.draw(st.lists(extra_values, **count)) for name in "ABC"}
        for name, values in (("X", xs), ("Y", ys)):
            columns[name] = list(encoded(values, data.draw(st.lists(st.integers(0, 2), **count))))
        rows = zip(*(columns[name] for name in names), strict=True)
        sometimes = st.sampled_from(["", " T", "?"])
        text = ",".join(" ".join(row) + data.draw(sometimes) for row in rows)
        traces += f"<trace>{text}</trace>"
    intermittent = f"<intermittentChannels>{channels('D')}</intermittentChannels>"
    header = f"<traceFormat>{channels(*names)}{intermittent}</traceFormat>"
    assert inkml(header + traces) == as_axes(drawing)


@pytest.mark.parametrize(
    ("trace", "xs", "ys"),
    [
        ("10 20,'2'4,\"1\"-1,3-2 T,0 0*F", [10, 12, 15, 21, 27], [20, 24, 27, 28, 29]),
        ("1 2, * 5, '3 *, * *,", [1, 1, 4, 7], [2, 5, 5, 5]),
        ("0 0, '1 '1, \"2 \"0, * *", [0, 1, 4, 9], [0, 1, 2, 3]),
        ("#A #10, ? 3, .5 - 2", [10, 0.5], [16, -2]),
    ],
)
def test_the_trace_grammar(trace, xs, ys):
    assert inkml(f"<trace>{trace}</trace>") == [[xs, ys]]


def test_each_trace_has_the_format_of_its_context():
    body = f"""<definitions>
        <traceFormat xml:id="yx">{channels("Y", "X")}</traceFormat>
        <context xml:id="swapped" traceFormatRef="#yx"/>
        <context xml:id="pen"><inkSource><traceFormat>
            {channels("F", "X")}<channel name="Y" orientation="-ve"/>
        </traceFormat></inkSource></context>
        <trace xml:id="shown">1 2</trace><trace>8 8</trace>
    </definitions>
    <trace xml:id="first">1 2</trace><trace type="penUp">8 8</trace>
    <traceGroup contextRef="#swapped"><trace>2 1</trace></traceGroup>
    <traceView traceDataRef="#first"/>
    <traceView traceDataRef="#shown"/><context contextRef="#pen"/><trace>9 1 -2</trace>"""
    assert inkml(body) == [[[1], [2]]] * 4


@pytest.mark.parametrize("trace", ["1 T", "1", "1 2 x"])
def test_a_trace_outside_the_grammar_is_refused(trace, tmp_path):
    file = write(tmp_path / "a.inkml", f"<ink><trace>{trace}</trace></ink>")
    assert failure_of(file).code == "bad_input"
