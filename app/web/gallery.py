"""Pictures of drawings: as people see them, and as a model does."""

import math
from collections.abc import Sequence
from itertools import islice

import cv2
import numpy as np

from trainers.config import Config
from trainers.data import peek
from trainers.data.arrays import from_arrow
from trainers.data.chunks import read_in_order
from trainers.data.manifest import is_dataset, read_manifest
from trainers.data.survey import survey
from trainers.inference.predictor import pack_raw
from trainers.storage import Location
from trainers.strokes.encode import encode
from trainers.strokes.packed import Drawing, Packed, pack
from trainers.strokes.place import Distortion, place
from trainers.strokes.settings import Encoding

from ..data import doodles
from ..data.builtin import DOODLES, QUICKDRAW

CELL, MARGIN = 128, 14
INK = (124, 134, 156)  # It shows on light and on dark.
_HUES = np.array([(255, 96, 96), (250, 204, 21), (52, 211, 153), (96, 165, 250)])


def contact_sheet(drawings: Sequence[Drawing], columns: int = 8) -> np.ndarray:
    """RGBA, with a clear background."""
    ink = np.zeros((math.ceil(len(drawings) / columns) * CELL, columns * CELL), np.uint8)
    points = place(pack(drawings))
    within = np.stack([points.xs, points.ys], axis=1) * (CELL - 2 * MARGIN) + MARGIN
    for index in range(len(drawings)):
        corner = np.array([index % columns, index // columns]) * CELL
        for stroke in range(points.drawings[index], points.drawings[index + 1]):
            line = within[points.strokes[stroke] : points.strokes[stroke + 1]] + corner
            sixteenths = (np.concatenate([line, line[-1:]]) * 16).astype(np.int32)  # A dot shows.
            cv2.polylines(ink, [sixteenths], False, (255,), 2, cv2.LINE_AA, 4)
    return np.dstack([*(np.full_like(ink, part) for part in INK), ink])


def model_view(drawings: Sequence[Drawing], config: Config) -> np.ndarray:
    """A row of RGBA cells for each view, augmented as in training."""
    packed = pack(drawings)
    distortion = Distortion(config.augment, np.uint64(config.seed), np.arange(len(drawings)))
    rows = []
    for view in config.encoding.views:
        cells = (_cell(levels, view) for levels in encode(packed, view, np.uint8, distortion))
        rows.append(np.hstack([np.pad(cell, ((3, 3), (3, 3), (0, 0))) for cell in cells]))
    return np.vstack(rows)


def _cell(levels: np.ndarray, view: Encoding) -> np.ndarray:
    side = CELL - 6
    if view.name == "points":
        picture: np.ndarray = np.zeros((side, side, 3), np.uint8)
        for index, (x, y) in enumerate(
            (levels[:, :2] / 255 * (side - 13) + 6).astype(int).tolist()
        ):
            hue = _HUES[index * len(_HUES) // len(levels)]
            cv2.circle(picture, (x, y), 2, hue.tolist(), cv2.FILLED, cv2.LINE_AA)
    else:
        if levels.shape[2] > 3:  # A colour for each of the four directions.
            levels = (levels[..., :4] @ _HUES / 255).clip(0, 255).astype(np.uint8)
        picture = cv2.resize(levels, (side, side), interpolation=cv2.INTER_NEAREST)
    return cv2.cvtColor(picture, cv2.COLOR_GRAY2RGBA if picture.ndim == 2 else cv2.COLOR_RGB2RGBA)


def sample(source: str, config: Config, count: int = 8) -> list[Drawing]:
    """Some drawings of DATA. Generated ones stand in for a download that is yet to come."""
    if source in (DOODLES, QUICKDRAW):
        rng = np.random.default_rng(4)
        packed = pack_raw([doodles.draw(name, rng) for name in list(doodles.FIGURES)[::2][:count]])
        return [packed.drawing(row) for row in range(len(packed.offsets) - 1)]
    if is_dataset(location := Location.of(source)):
        index = peek.read_index(location, "train")
        shards = read_manifest(location)["shards"]
        return peek.read_drawings(location, shards, index[:: len(index) // count + 1])
    drawings: list[Drawing] = []
    for chunk in islice(read_in_order(survey([source], config.data)), count):
        good = chunk.table["strokes"].filter(chunk.column("problem") == 0)[:count]
        packed = Packed(*from_arrow(good))
        drawings += [packed.drawing(row) for row in range(len(good))]
    return drawings[:: math.ceil(len(drawings) / count) or 1]


def of_class(location: Location, label: int, count: int) -> list[Drawing]:
    shards, drawings = read_manifest(location)["shards"], list[Drawing]()
    for split in ("validation", "train"):  # The first is short, and has every class.
        if len(drawings) < count:
            index = peek.read_index(location, split)
            entries = index[index["label"] == label][: count - len(drawings)]
            drawings += peek.read_drawings(location, shards, entries)
    return drawings


def of_rows(location: Location, rows: Sequence[int]) -> list[Drawing]:
    """Rows of the validation split."""
    shards, index = (
        read_manifest(location)["shards"],
        peek.read_index(location, "validation"),
    )
    return peek.read_drawings(location, shards, index[[row for row in rows if row < len(index)]])
