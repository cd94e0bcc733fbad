import numpy as np
import pytest

from trainers.runs.checkpoints import Arrays, Checkpoints, TrainState
from trainers.storage import Location


@pytest.fixture
def checkpoints(tmp_path):
    return Checkpoints(Location.of(tmp_path))


def save(checkpoints, step, map3=None, attempt=1):
    arrays = Arrays([np.full(3, step + i, np.float32) for i in range(12)], [np.int64(step)])
    return checkpoints.save(attempt, TrainState(step=step, metrics=map3 and {"map3": map3}), arrays)


def test_round_trip(checkpoints):
    position, arrays = checkpoints.load(save(checkpoints, 5))
    assert position == TrainState(step=5)
    assert [array[0] for array in arrays.model] == list(range(5, 17)) and arrays.optimizer == [5]


def test_keeps_the_best_and_the_latest_two(checkpoints):
    names = [save(checkpoints, step, map3) for step, map3 in enumerate([0.1, 0.9, 0.5, None, None])]
    assert checkpoints.names() == [names[1], *names[3:]]
    assert (checkpoints.best(), checkpoints.latest()) == (names[1], names[4])


@pytest.mark.parametrize("file", ["state.npz", "manifest.json"])
@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"2", b"3")),
    ],
)
def test_falls_back_from_a_damaged_checkpoint(checkpoints, file, harm):
    before, newest, reasons = save(checkpoints, 1), save(checkpoints, 2), []
    harm((checkpoints.folder / newest / file).path)
    assert checkpoints.latest(reasons.append) == before
    assert newest in reasons[0]
