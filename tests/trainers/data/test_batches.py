import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.helpers import ROOT
from trainers.data import Batches
from trainers.strokes.directions import draw_directions
from trainers.strokes.grey import draw_grey

AUGMENT = {"rotate": 20, "stretch": 0.2}


def pictures(batches):
    return [image.tobytes() for images, _ in batches for image in images]


def test_shapes_and_indexing(doodles):
    batches = Batches(doodles.location.uri, encoding="grey", size=40, batch_size=100, seed=0)
    images, labels = batches[0]
    assert (images.shape, images.dtype, labels.shape) == ((100, 40, 40, 1), np.float32, (100,))
    assert (images.min(), images.max()) == (0, 1)
    assert len(batches) == 6 and len(batches[-1][1]) == 79
    with pytest.raises(IndexError):
        batches[6]


def test_an_epoch_visits_each_drawing_once_in_a_new_order(doodles):
    batches = Batches(doodles, batch_size=37)
    first, second = pictures(batches), pictures(batches.at_epoch(1))
    assert len(set(first)) == len(first) == doodles.size("train")
    assert first != second and sorted(first) == sorted(second)
    assert first != pictures(Batches(doodles, batch_size=37, seed=1))


def test_any_order_and_any_thread_give_the_same_batches(doodles):
    batches = Batches(doodles, "directions", batch_size=16, augment=AUGMENT)
    with ThreadPoolExecutor(4) as pool:
        backwards = list(pool.map(batches.__getitem__, reversed(range(len(batches)))))
    assert pictures(backwards[::-1]) == pictures(batches)
    assert draw_grey.targetoptions["nogil"] and draw_directions.targetoptions["nogil"]


def test_augmentation_changes_each_epoch_and_spares_validation(doodles):
    batches = Batches(doodles, augment=AUGMENT)
    assert not set(pictures(batches)) & set(pictures(batches.at_epoch(1)))
    held_out = Batches(doodles, split="validation", augment=AUGMENT, seed=3)
    assert pictures(held_out) == pictures(Batches(doodles, split="validation"))


@pytest.mark.parametrize("shares", [1, 2, 3, 50])
def test_shares_make_up_the_batch_for_any_worker_count(doodles, shares):
    batches = Batches(doodles, batch_size=33, augment=AUGMENT)
    for step in (0, len(batches) - 1):
        parts = [batches.share(step, index, shares) for index in range(shares)]
        real = [(part.images[part.weights > 0], None) for part in parts]
        assert sorted(pictures(real)) == sorted(pictures([batches[step]]))
        assert len({len(part.weights) for part in parts}) == 1


def test_batches_need_neither_ray_nor_tensorflow(doodles):
    script = (
        f"import sys; from trainers.data import Batches; Batches({doodles.location.uri!r})[0];"
        "assert not {'ray', 'tensorflow', 'keras'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
