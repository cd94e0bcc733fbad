"""Splitting a handful of drawings, filling batches from them, and keeping their sizes."""

import json

import numpy as np
import pytest

from tests.helpers import as_csv, contents, kaggle_rows, prepare, refusal_code, write
from trainers.data import Batches, Dataset
from trainers.data.manifest import MANIFEST
from trainers.errors import InputError
from trainers.strokes.junk import JUNK
from trainers.strokes.place import sizes
from trainers.strokes.settings import Encoding


def dataset_of(folder, rows, **options):
    return prepare(write(folder / "drawings.csv", as_csv(rows)), folder / "dataset", **options)


def names(count):
    return [f"class {number}" for number in range(count)]


@pytest.mark.parametrize(
    ("drawings", "classes", "options", "is_scored"),
    [
        (16, 16, {}, False),
        (80, 16, {}, False),
        (600, 600, {}, False),
        (600, 16, {}, True),
        (600, 400, {}, True),
        (600, 16, {"validation_share": 0}, False),
        (20, 10, {"validation_share": 0.5}, True),
    ],
)
def test_every_class_is_trained_on(drawings, classes, options, is_scored, tmp_path):
    dataset = dataset_of(tmp_path, kaggle_rows(drawings, names(classes)), **options)
    _, labels = dataset.take("train", np.arange(dataset.size("train")))
    assert len(set(labels)) == classes
    assert dataset.size("train") + dataset.size("validation") == drawings
    assert (dataset.size("validation") > 0) == is_scored


def test_a_share_of_0_trains_on_validation_files_and_still_not_on_test_files(tmp_path):
    rows = kaggle_rows(30)
    for index, name in enumerate(("train", "val", "test")):
        write(tmp_path / f"in/{name}.csv", as_csv(rows[index::3]))
    dataset = prepare(tmp_path / "in", tmp_path / "dataset", validation_share=0)
    assert len(contents(dataset, "train")) == 20 and dataset.size("validation") == 0


@pytest.mark.parametrize(
    "command", [("train", "--set", "early_stopping.patience=2"), ("sweep", "--trials", 2)]
)
def test_what_needs_scores_is_refused_before_a_name_is_taken(command, tmp_path, storage):
    data = write(tmp_path / "few.csv", as_csv(kaggle_rows(9)))
    space = write(tmp_path / "space.yaml", "seed: [1, 2]")
    more = ("--space", space) if command[0] == "sweep" else ()
    assert refusal_code(*command, *more, data, "--name", "few") == "no_validation"
    assert not (storage / "runs").exists() and not (storage / "sweeps").exists()


def test_a_filled_batch_has_each_drawing_many_times_and_never_alike(tmp_path):
    dataset = dataset_of(tmp_path, kaggle_rows(6, names(6)))
    batches = Batches(dataset, "pen", batch_size=48, augment={"wobble": 0.3}, fill_batches=True)
    whole = batches.share(3, 0, 1)
    assert np.bincount(whole.labels).tolist() == [8] * 6 and whole.weights.all()
    assert len({image.tobytes() for image in whole.images}) == 48
    np.testing.assert_array_equal(batches.share(3, 1, 2).images, whole.images[1::2])


def test_junk_takes_its_share_and_the_same_places_on_any_number_of_workers(doodles):
    batches = Batches(doodles, "pen", batch_size=400, junk=0.25)
    whole = batches.share(0, 0, 1)
    is_junk = whole.labels == JUNK
    assert 70 < is_junk.sum() < 130
    plain = Batches(doodles, "pen", batch_size=400).share(0, 0, 1)
    is_changed = (whole.images != plain.images).any(axis=(1, 2, 3))
    np.testing.assert_array_equal(is_changed, is_junk)
    np.testing.assert_array_equal(batches.share(0, 1, 2).images, whole.images[1::2])
    assert JUNK not in Batches(doodles, "pen", split="validation", junk=0.25)[0][1]


def test_sizes_are_in_the_files_own_units_and_an_older_dataset_is_refused(tmp_path):
    sides = [0.02, 40, 3000.5, 0]  # The second is stored as it is, and the last is a dot.
    rows = [{"word": f"w{i}", "drawing": [[[1, 1 + s], [1, 1]]]} for i, s in enumerate(sides)]
    source = write(tmp_path / "sizes.ndjson", "\n".join(map(json.dumps, rows)))
    dataset = prepare(source, tmp_path / "dataset")
    drawings, labels = dataset.take("train", np.arange(4))
    assert sizes(drawings).tolist() == pytest.approx([sides[label] for label in labels], rel=1e-5)

    encoding = Encoding(name="both", keep_size=True)
    maps, points = Batches(dataset, encoding)[0][0]
    assert (maps.shape[1:], points.shape[1:]) == encoding.shape
    assert len({tuple(each[0, -3:]) for each in points}) == 4

    (tmp_path / "dataset" / MANIFEST).write_text(json.dumps(dataset.manifest | {"readers": 2}))
    with pytest.raises(InputError) as refusal:
        Batches(Dataset(tmp_path / "dataset"), encoding)
    assert refusal.value.setting == "encoding.keep_size"
