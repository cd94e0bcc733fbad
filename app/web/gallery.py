"""Pictures of drawings: as people see them, and as a model does."""

import base64
import math
from collections.abc import Sequence

import cv2
import numpy as np

from trainers.config import Config
from trainers.data import peek
from trainers.data.manifest import read_manifest
from trainers.storage import Location
from trainers.strokes import summary
from trainers.strokes.encode import encode
from trainers.strokes.packed import Drawing, pack
from trainers.strokes.place import Distortion, place
from trainers.strokes.settings import Encoding

CELL = 128
MARGIN = 14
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
    """Return a row of RGBA cells for each view, augmented as in training."""
    packed = pack(drawings)
    distortion = Distortion(config.augment, np.uint64(config.seed), np.arange(len(drawings)))
    rows = []
    for view in config.encoding.model_copy(update={"keep_size": False}).views:
        cells = (_cell(levels, view) for levels in encode(packed, view, np.uint8, distortion))
        rows.append(np.hstack([np.pad(cell, ((3, 3), (3, 3), (0, 0))) for cell in cells]))
    return np.vstack(rows)


def _cell(levels: np.ndarray, view: Encoding) -> np.ndarray:
    side = CELL - 6
    if view.is_own:
        levels = _as_picture(levels)
    if view.name == "points":
        picture: np.ndarray = np.zeros((side, side, 3), np.uint8)
        for index, (x, y) in enumerate(
            (levels[:, :2] / 255 * (side - 13) + 6).astype(int).tolist()
        ):
            hue = _HUES[index * len(_HUES) // len(levels)]
            cv2.circle(picture, (x, y), 2, hue.tolist(), cv2.FILLED, cv2.LINE_AA)
    elif view.name == "strokes":
        picture = np.zeros((side, side, 3), np.uint8)
        for index, row in enumerate(levels[levels[:, summary.PRESENT] > 0] / 255 * (side - 13)):
            middle = row[[summary.X, summary.Y]] + 6
            half = row[[summary.WIDTH, summary.HEIGHT]] / 2
            low, high = (corner.astype(int).tolist() for corner in (middle - half, middle + half))
            cv2.rectangle(picture, low, high, _HUES[index % len(_HUES)].tolist(), 2)
    else:
        if levels.shape[2] > 3:  # A colour for each of the four directions.
            levels = (levels[..., :4] @ _HUES / 255).clip(0, 255).astype(np.uint8)
        picture = cv2.resize(levels, (side, side), interpolation=cv2.INTER_NEAREST)
    return cv2.cvtColor(picture, cv2.COLOR_GRAY2RGBA if picture.ndim == 2 else cv2.COLOR_RGB2RGBA)


def _as_picture(values: np.ndarray) -> np.ndarray:
    """Return any array that a user's function draws, spread over the levels from black to white."""
    values = np.atleast_3d(values.astype(np.float32))
    values = values.reshape(*values.shape[:2], -1)
    values = values if values.shape[2] == 3 else values.mean(axis=2, keepdims=True)
    return (255 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.uint8)


def as_data_uri(picture: np.ndarray) -> str:
    """Return the picture as a data URI.

    Within the page, a picture has no address that someone could load without signing in.
    """
    png = cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGBA2BGRA))[1]
    return f"data:image/png;base64,{base64.b64encode(png.tobytes()).decode()}"


def of_class(location: Location, label: int, count: int) -> list[Drawing]:
    shards = read_manifest(location)["shards"]
    drawings = list[Drawing]()
    for split in ("validation", "train"):  # The first is short, and has every class.
        if len(drawings) < count:
            index = peek.read_index(location, split)
            entries = index[index["label"] == label][: count - len(drawings)]
            drawings += peek.read_drawings(location, shards, entries)
    return drawings


def of_rows(location: Location, rows: Sequence[int]) -> list[Drawing]:
    """Rows of the validation split."""
    shards = read_manifest(location)["shards"]
    index = peek.read_index(location, "validation")
    return peek.read_drawings(location, shards, index[[row for row in rows if row < len(index)]])
