import csv
import gzip
import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainers.strokes import pen, summary
from trainers.strokes.directions import EARLY, ENDS, LATE, STARTS
from trainers.strokes.encode import encode
from trainers.strokes.packed import pack
from trainers.strokes.place import Distortion, place
from trainers.strokes.settings import Augment, Encoding

WILD = Augment(stretch=1, shear=1, rotate=180, shrink=0.5, flip=0.5)


def draw(drawing, **settings):
    return encode(pack([drawing]), Encoding(**settings), np.uint8)[0].squeeze()


def supersampled(drawing, size, width):
    """The share of each pixel that lies within half a width of the line, from 64 samples."""
    points, margin = place(pack([drawing])), 1.1 * width + 0.55
    start, end = (points.xs + 1j * points.ys) * (size - 2 * margin) + margin * (1 + 1j)
    grid = (np.arange(8 * size) + 0.5) / 8
    samples = (grid + 1j * grid[:, None] - start) / (end - start)
    inside = np.abs(samples - samples.real.clip(0, 1)) * abs(end - start) < width / 2
    return 255 * inside.reshape(size, 8, size, 8).mean(axis=(1, 3))


@pytest.mark.parametrize(("size", "width"), [(28, 1.5), (64, 1.5), (64, 1), (100, 3), (129, 9)])
def test_grey_lines_are_anti_aliased_at_every_angle(size, width):
    for angle in np.linspace(0, 2 * np.pi, 25):
        dx, dy = int(100 * np.cos(angle)), int(100 * np.sin(angle))
        line = [[[128 - dx, 128 + dx], [128 - dy, 128 + dy]]]
        ours, expected = draw(line, size=size, line_width=width), supersampled(line, size, width)
        assert np.abs(ours.astype(int) - expected).sum() < 0.15 * expected.sum()


def test_grey_darkens_with_stroke_order_down_to_the_eleventh():
    image = draw([[[0, 255], [20 * i, 20 * i]] for i in range(13)], size=128, line_width=3)
    column = image[:, 64].astype(int)
    strokes = np.split(column, np.flatnonzero((column[:-1] == 0) & (column[1:] > 0)))[1:]
    assert [stroke.max() for stroke in strokes] == [255 - 13 * min(i, 10) for i in range(13)]


@pytest.mark.parametrize("dot", [[[9], [200]], [[9, 9], [200, 200]]])
def test_a_lone_dot_is_drawn_in_the_middle(dot):
    image = draw([dot], size=33)
    assert image[16, 16] == 255
    assert image.sum() == image[15:18, 15:18].sum()


@pytest.mark.parametrize(
    ("xs", "ys", "plane"),
    [([0, 9], [0, 0], 0), ([0, 9], [0, 9], 1), ([0, 0], [9, 0], 2), ([9, 0], [0, 9], 3)],
)
def test_directions_put_ink_in_the_plane_of_its_angle(xs, ys, plane):
    planes = draw([[xs, ys]], name="directions")[..., :4].sum(axis=(0, 1))
    assert np.flatnonzero(planes).tolist() == [plane]


def test_directions_mark_starts_ends_and_time():
    maps = draw([[[0, 255], [0, 255]]], name="directions")
    assert np.argwhere(maps[..., STARTS]).tolist() == [[0, 0]]
    assert np.argwhere(maps[..., ENDS]).tolist() == [[15, 15]]
    assert maps[2, 2, EARLY] > maps[2, 2, LATE] and maps[13, 13, EARLY] < maps[13, 13, LATE]


coordinates = st.sampled_from([0, 255]) | st.integers(0, 255)
points = st.lists(st.tuples(coordinates, coordinates), min_size=1, max_size=6)
drawings = st.lists(points.map(lambda p: list(zip(*p, strict=True))), min_size=1, max_size=3)


@given(
    drawings,
    st.integers(6, 70),
    st.floats(0, 1),
    st.sampled_from(["grey", "order", "directions", "pen", "points"]),
)
def test_any_drawing_leaves_ink_and_none_on_its_neighbours(drawing, size, width, name):
    encoding = Encoding(name=name, size=size, line_width=0.5 + width * (size / 4 - 0.51))
    dot = [[[0], [0]]]
    packed, wild = pack([dot, drawing, dot]), Distortion(WILD, np.uint64(size), np.array([7, 1, 7]))
    images = encode(packed, encoding, np.uint8, wild)
    assert images[1].any()
    assert np.array_equal(images[0], images[2])
    assert np.array_equal(encode(packed, encoding, distortion=wild), images * np.float32(1 / 255))


def test_augmentation_depends_on_key_and_row_alone():
    drawing = [[[0, 100, 30], [0, 20, 255]]]

    def distorted(key, rows):
        distortion = Distortion(WILD, np.uint64(key), np.array(rows))
        return place(pack([drawing] * len(rows)), distortion).xs[-3:]

    assert np.array_equal(distorted(1, [5]), distorted(1, [9, 5]))
    assert not np.array_equal(distorted(1, [5]), distorted(1, [6]))
    assert not np.array_equal(distorted(1, [5]), distorted(2, [5]))


def notebook(drawing, size):
    """The Kaggle recipe, as the notebook has it."""
    canvas = np.zeros((256, 256), np.uint8)
    for order, (xs, ys) in enumerate(drawing):
        for i in range(len(xs) - 1):
            cv2.line(canvas, (xs[i], ys[i]), (xs[i + 1], ys[i + 1]), 255 - 13 * min(order, 10), 6)
    return cv2.resize(canvas, (size, size))[..., None]


@given(st.lists(drawings, min_size=1, max_size=6), st.sampled_from([32, 64, 100]))
def test_kaggle_equals_the_notebook_pixel_for_pixel(parts, size):
    drawing = [stroke for part in parts for stroke in part]
    packed, encoding = pack([parts[0], drawing]), Encoding(name="kaggle", size=size)
    assert np.array_equal(encode(packed, encoding, np.uint8)[1], notebook(drawing, size))
    assert np.array_equal(
        encode(packed, encoding)[1], np.float32(notebook(drawing, size)) / 127.5 - 1
    )


def test_kaggle_equals_the_notebook_on_real_drawings(real_data):
    rows = csv.DictReader(gzip.open(real_data / "test_simplified.csv.gz", "rt"))  # noqa: SIM115
    real = [json.loads(row["drawing"]) for row in rows][::5]
    images = encode(pack(real), Encoding(name="kaggle"), np.uint8)
    assert np.array_equal(images, [notebook(drawing, 64) for drawing in real])


def test_a_mirrored_kaggle_drawing_stays_at_the_top_left():
    packed = pack([[[[0, 100, 100], [0, 0, 255]]]])
    mirrored = encode(
        packed, Encoding(name="kaggle"), np.uint8, Distortion.always(Augment(flip=1), packed)
    )
    assert np.array_equal(mirrored[0], notebook([[[100, 0, 0], [0, 0, 255]]], 64))


def test_order_shows_ink_then_the_stroke_then_the_way_along_it():
    across = list(range(0, 256, 15))
    drawing = [[across, [0] * 18], [across, [255] * 18]]
    image = draw(drawing, name="order", line_width=3)
    assert np.array_equal(image[..., 1], draw(drawing, line_width=3))
    top, bottom = image[:32].max(axis=0), image[32:].max(axis=0)
    assert top[32, 0] == bottom[32, 0] and top[32, 1] - bottom[32, 1] == 13
    assert top[8, 2] > top[32, 2] > top[56, 2] > 0


def test_pen_marks_corners_loops_and_lifts():
    square, dash = [[0, 255, 255, 0, 0], [0, 0, 255, 255, 0]], [[150, 110], [128, 128]]
    maps = draw([square, dash], name="pen", size=15)

    def places(plane):
        return set(map(tuple, np.argwhere(maps[..., plane] > 20).tolist()))

    assert places(pen.CORNERS) == {(0, 14), (14, 14), (14, 0)} and not places(pen.BENDS)
    assert places(pen.CLOSED) == places(pen.FIRST) and (7, 7) not in places(pen.FIRST)
    assert (7, 7) in places(pen.SHORT) & places(pen.LEFTWARD) & places(pen.LATE) & places(0)
    assert (7, 0) in places(pen.UPWARD) & places(2) and (7, 14) not in places(pen.UPWARD)
    assert (3, 4) in places(pen.LIFTED)


def test_points_are_evenly_spaced_and_flag_new_strokes():
    drawing = [[[0, 255], [0, 0]], [[255, 255], [255, 0]]]
    x, y, across, down, starts, _ = draw(drawing, name="points", points=22).T.astype(int)
    assert np.flatnonzero(starts).tolist() == [0, 11]
    assert set(np.diff(x[1:11])) <= {25, 26} and set(np.diff(y[12:])) <= {-25, -26}
    assert (set(across[1:11]), set(down[12:])) == ({255}, {0})


def test_both_is_pen_and_points():
    drawing = [[[0, 100, 30], [0, 20, 255]]]
    maps, sequence = encode(pack([drawing]), Encoding(name="both"), np.uint8)
    assert np.array_equal(maps[0], draw(drawing, name="pen"))
    assert np.array_equal(sequence[0], draw(drawing, name="points"))


def test_each_stroke_is_summarised_by_its_shape():
    square = [[0, 255, 255, 0, 0], [0, 0, 255, 255, 0]]  # clockwise
    back_and_forth = [[0, 255, 0], [255, 0, 255]]
    drawing = pack([[square, back_and_forth, [[51], [102]]]])
    (rows,) = encode(drawing, Encoding(name="strokes"))
    assert rows[:, summary.PRESENT].tolist() == [1, 1, 1, 0, 0, 0, 0, 0] and not rows[3:].any()
    expected = {
        summary.X: [0.5, 0.5, 0.2],
        summary.WIDTH: [1, 1, 0],
        summary.AREA: [1, 0.5, 0.5],
        summary.LEVEL: [0.5, 0.5, 0],
        summary.SLANT: [0.5, 0, 0.5],
        summary.DIAGONAL: [0, 1, 0],
        summary.TURN: [0.75, 0.5, 0.5],
        summary.SPIKES: [(3 / 32 / 5) ** 0.5, 0.2**0.5, 0],
    }
    for feature, values in expected.items():
        assert rows[:3, feature] == pytest.approx(values, abs=0.005), feature
