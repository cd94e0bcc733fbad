import pytest

from app.cluster.sizing import size_workers
from tests.helpers import raising
from trainers.config import Resources

LAPTOP = [{"CPU": 8}]
BOX = [{"CPU": 12, "GPU": 4}]
CLOUD = [{"CPU": 4}, *[{"CPU": 32, "GPU": 1, "accelerator_type:L4": 1}] * 2, {"CPU": 8, "GPU": 2}]


@pytest.mark.parametrize(
    ("nodes", "asked", "expected"),
    [
        (LAPTOP, {}, (1, 1, 8, 0)),
        (LAPTOP, {"workers": 3}, (3, 3, 2, 0)),
        (LAPTOP, {"cpus_per_worker": 2}, (4, 4, 2, 0)),
        (LAPTOP, {"workers": "2:16"}, (2, 16, 1, 0)),
        (BOX, {}, (4, 4, 3, 1)),
        (BOX, {"gpus": "none"}, (1, 1, 12, 0)),
        (BOX, {"gpus_per_worker": 2}, (2, 2, 6, 2)),
        (BOX, {"gpus_per_worker": 0.4}, (8, 8, 1, 0.4)),
        (BOX, {"placement": "model"}, (1, 1, 12, 4)),
        ([{"CPU": 2, "GPU": 4}], {}, (4, 4, 0.5, 1)),
        (CLOUD, {}, (4, 4, 4, 1)),
        (CLOUD, {"accelerator_type": "L4"}, (2, 2, 8, 1)),
    ],
)
def test_fits_workers_to_the_nodes(nodes, asked, expected):
    sizing = size_workers(Resources(**asked), nodes)
    assert (sizing.fewest, sizing.most, sizing.cpus, sizing.gpus) == expected


@pytest.mark.parametrize(
    ("nodes", "asked", "message"),
    [
        (LAPTOP, {"workers": 9}, "room for 8"),
        (LAPTOP, {"gpus_per_worker": 1}, "no GPU"),
        (BOX, {"workers": 5}, "room for 4"),
        (CLOUD, {"gpus_per_worker": 3}, "room for 0"),
        (CLOUD, {"accelerator_type": "A100"}, "It has L4"),
    ],
)
def test_refuses_what_can_never_fit(nodes, asked, message):
    with raising("never_fits", match=message):
        size_workers(Resources(**asked), nodes)
