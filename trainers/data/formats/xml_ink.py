"""SVG and InkML, with one drawing in each file. No entity is expanded, and nothing is fetched."""

import io
import re
from typing import Any

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from trainers.data.columns import NotDrawings
from trainers.data.formats.documents import Record
from trainers.data.sources import SourceFile
from trainers.data.streams import unpacked_blocks
from trainers.errors import InputError

POINTS_IN_A_CURVE = 16
_LABELS = ("truth", "normalizedLabel", "label")
_VALUE = re.compile(r"""([!'"]?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)""")


def read_xml(file: SourceFile) -> list[Record]:
    data = b"".join(unpacked_blocks(file))
    try:
        root = ElementTree.fromstring(data)
        if (kind := _tag(root)) not in ("svg", "ink"):
            raise NotDrawings(
                f"{file} is XML, with the root <{kind}>. Only SVG and InkML are read."
            )
        return [{"drawing": _svg_strokes(data)} if kind == "svg" else _inkml(root)]
    except DefusedXmlException as error:
        raise InputError(
            f"{file} declares XML entities, which aren't expanded. Save it without."
        ) from error
    except (ElementTree.ParseError, ValueError, LookupError, RecursionError) as error:
        raise InputError(f"{file} can't be read as SVG or InkML: {error}.") from error


def _tag(element: Any) -> str:
    return element.tag.rpartition("}")[2]


def _svg_strokes(data: bytes) -> list[Any]:
    """Each subpath of each shape that isn't a mere fill, such as a background."""
    from svgelements import SVG, Close, Line, Move, Path, Shape

    shapes = [
        e for e in SVG.parse(io.BytesIO(data), on_error="raise").elements() if isinstance(e, Shape)
    ]
    stroked = [
        shape for shape in shapes if shape.stroke is not None and shape.stroke.value is not None
    ]
    strokes: list[list[Any]] = []
    for segment in (segment for shape in stroked or shapes for segment in abs(Path(shape))):
        if isinstance(segment, Move):
            strokes.append([])
        steps = 1 if isinstance(segment, Move | Line | Close) else POINTS_IN_A_CURVE
        strokes[-1] += [*(segment.point(step / steps) for step in range(1, steps)), segment.end]
    return [np.array([[p.x, p.y] for p in stroke], float).round(6).T.tolist() for stroke in strokes]


def _inkml(root: Any) -> Record:
    channels = [each.get("name", "").upper() for each in root.iter() if _tag(each) == "channel"]
    sides = [channels.index(side) for side in "XY"] if channels else [0, 1]
    traces = (e for e in root.iter() if _tag(e) == "trace" and e.get("type") != "penUp")
    record: Record = {"drawing": [_trace(trace.text or "", sides) for trace in traces]}
    notes = {each.get("type"): each.text for each in root if _tag(each) == "annotation"}
    label = next((notes[kind] for kind in _LABELS if notes.get(kind)), None)
    return (
        record
        | ({"label": label} if label else {})
        | {k: notes[k] for k in ["writer"] if k in notes}
    )


def _trace(text: str, sides: list[int]) -> list[list[float]]:
    """A value marked ' is a difference, and one marked " a second difference. Marks carry on."""
    points = [_VALUE.findall(point) for point in text.split(",") if point.strip()]
    axes = []
    for side in sides:
        mode, place, speed, axis = "!", 0.0, 0.0, []
        for mark, number in (point[side] for point in points):
            mode, value = mark or mode, float(number)
            speed = {"!": value - place, "'": value, '"': speed + value}[mode]
            axis.append(place := value if mode == "!" else place + speed)
        axes.append(axis)
    return axes
