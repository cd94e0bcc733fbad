import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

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
