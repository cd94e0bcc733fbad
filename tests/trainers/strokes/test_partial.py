import numpy as np

from trainers.inference.predictor import pack_raw
from trainers.strokes.place import Distortion, as_drawn, cut_short, place
from trainers.strokes.settings import Augment

RAILS = [[[0, 100], [0, 0]], [[0, 50, 100], [40, 40, 40]]]


def test_a_drawing_is_cut_by_its_ink():
    cut = cut_short(as_drawn(pack_raw([RAILS] * 3)), np.array([0.25, 0.9, 1]))
    assert cut.xs[: cut.strokes[-1]].tolist() == [0, 50, 0, 100, 0, 50, 80, 0, 100, 0, 50, 100]
    assert cut.drawings.tolist() == [0, 1, 3, 5]


def test_the_chosen_share_of_drawings_is_cut_and_fills_the_picture_again():
    rows = np.arange(2000)
    points = place(pack_raw([RAILS] * 2000), Distortion(Augment(partial=0.4), np.uint64(1), rows))
    starts = points.strokes[points.drawings]
    is_whole = (np.diff(starts) == 5) & (points.xs[starts[1:] - 1] > 0.9999)
    assert 0.56 < is_whole.mean() < 0.64
    assert np.allclose(np.maximum.reduceat(points.xs[: starts[-1]], starts[:-1]), 1, atol=1e-4)
