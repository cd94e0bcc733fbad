import json

import numpy as np

from tests.helpers import call, write


def simplified(source, tmp_path):
    assert call("convert", source, "--out", tmp_path / "out.ndjson").status == 0
    return [json.loads(line)["drawing"] for line in (tmp_path / "out.ndjson").open()]


def distance(stroke, other):
    """How far the farthest point of one stroke is from the other's line."""
    points, line = np.transpose(stroke).astype(float), np.transpose(other).astype(float)
    starts, steps = line, np.diff(line, axis=0, append=line[-1:])
    offsets = points[:, None] - starts
    along = np.clip((offsets * steps).sum(-1) / np.maximum((steps**2).sum(-1), 1e-9), 0, 1)
    return np.linalg.norm(offsets - along[..., None] * steps, axis=-1).min(axis=1).max()


def test_shifts_scales_and_drops_points_on_a_line(tmp_path):
    corner = [[-100.5, -50.5, -0.5, -0.5], [7, 7, 7, 47], [9, 8, 7, 6]]
    dot = [[-60.5], [27], [10]]
    source = write(tmp_path / "raw.ndjson", json.dumps({"word": "a", "drawing": [corner, dot]}))
    assert simplified(source, tmp_path) == [[[[0, 255, 255], [0, 0, 102]], [[102, 102], [51, 51]]]]


def test_matches_google(real_data, tmp_path):
    ours = simplified(real_data / "pairs/raw.ndjson.gz", tmp_path)
    googles = simplified(real_data / "pairs/simplified.ndjson.gz", tmp_path)
    worst = [
        max(max(distance(a, b), distance(b, a)) for a, b in zip(one, other, strict=True))
        for one, other in zip(ours, googles, strict=True)
    ]
    assert len(worst) >= 1500
    assert max(worst) <= 3
    assert worst.count(0) >= 0.9 * len(worst)
