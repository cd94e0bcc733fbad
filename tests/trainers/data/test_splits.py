"""What is meant for testing or validation is never trained on, and the user is told."""

import json

import pytest

from tests.helpers import as_csv, call, contents, kaggle_rows, prepare, write
from tests.trainers.data.reading import report_of
from trainers.data.manifest import SPLITS
from trainers.data.options import ReadOptions
from trainers.data.overlap import count_trained_on
from trainers.data.survey import survey

ROWS = kaggle_rows(120)


def uses(folder, sources, **options):
    """For each file that is read, by its path in `folder`, whether it is for validation."""
    found = survey([str(folder / source) for source in sources], ReadOptions(**options))
    return {str(i.file).removeprefix(f"{folder}/"): i.is_validation for i in found.inputs}


@pytest.mark.parametrize(
    ("training", "validation", "test"),
    [
        ("train.csv", "", "test.csv"),
        ("a.csv latest.csv contest.csv dev.csv", "val.csv", "myTest2.csv TEST.csv holdout.csv"),
        ("kana_train.csv", "kana-valid.csv dev.csv", "kana_test_v2.csv testset.csv"),
        ("train/a.csv train_val.csv", "Validation/a.csv", "test/train.csv test/b/a.csv"),
        ("2024/a.csv 2025/a.csv", "", "2025/test/a.csv"),
    ],
)
def test_files_and_folders_go_by_their_names(training, validation, test, tmp_path):
    paths = f"{training} {validation} {test}".split()
    for path in paths:
        write(tmp_path / path, as_csv(ROWS[:3]))
    expected = dict.fromkeys(training.split(), False) | dict.fromkeys(validation.split(), True)
    assert uses(tmp_path, ["."]) == uses(tmp_path, ["**/*.csv"]) == expected
    assert uses(tmp_path, paths) == expected  # as a shell expands a glob
    assert uses(tmp_path, ["."], fold="1/2") == dict.fromkeys(training.split(), False)
    assert uses(tmp_path, ["."], split_by_name=False) == dict.fromkeys(paths, False)
    assert uses(tmp_path, test.split()) == dict.fromkeys(test.split(), False)


def test_a_class_or_a_far_folder_is_no_split(tmp_path):
    write(tmp_path / "in/cat.csv", as_csv(kaggle_rows(words=["cat"])))
    write(tmp_path / "in/test_tube.csv", as_csv(kaggle_rows(words=["test tube"])))
    write(tmp_path / "test_project/data/a.csv", as_csv(ROWS))
    assert list(uses(tmp_path, ["in", "test_project/data"]).values()) == [False] * 3

    for path in ("cat/1", "blood_test/1", "test/1", "val/1"):
        write(tmp_path / f"drawn/{path}.json", json.dumps([[[1, 2], [3, 4]]]))
    assert list(report_of(tmp_path / "drawn")["class_counts"]) == ["blood_test", "cat"]
    assert report_of(tmp_path / "drawn", label_from="folder")["classes"] == 4


def test_the_named_splits_and_every_warning_are_told_again_from_the_cache(tmp_path):
    relabelled = ROWS[0] | {"word": "dog"}
    write(tmp_path / "in/train.csv", as_csv([*ROWS[:100], relabelled, ROWS[1]]) + "bad\n")
    held_out = write(tmp_path / "in/val.csv", as_csv(ROWS[100:110]))
    test = write(tmp_path / "in/test.csv", as_csv(ROWS[110:]))
    first, again = (call("prepare", tmp_path / "in", "--out", tmp_path / "out") for _ in range(2))
    found = first.json
    assert (found["splits"], found["split_by"]) == ({"train": 100, "validation": 10}, "files")
    assert (found["duplicates"], found["label_conflicts"]) == (2, 1)
    (conflict,) = found["conflicting_rows"]
    assert (conflict["key"], conflict["kept"], conflict["dropped"]) == (
        ROWS[0]["key_id"],
        "cat",
        "dog",
    )
    for value in (test, held_out, ROWS[0]["key_id"], "rejected.csv"):
        assert str(value) in first.said and str(value) in again.said


@pytest.mark.parametrize("column", ["writer", "User ID", "participant"])
@pytest.mark.parametrize("options", [{"validation_share": 0.3}, {"fold": "1/2"}])
def test_a_writer_column_is_split_by_without_being_asked(column, options, tmp_path):
    rows = [row | {column: f"w{i % 7}" if i else ""} for i, row in enumerate(ROWS)]
    data = prepare(write(tmp_path / "a.csv", as_csv(rows)), tmp_path / "out", **options)
    writers = {row["key_id"]: row[column] for row in rows}
    train, held_out = ({writers[key] for key, *_ in contents(data, s)} for s in SPLITS)
    assert train and held_out and not train & held_out
    assert (data.manifest["split_by"], data.manifest["drawings"]) == ("writer", len(ROWS))


@pytest.mark.parametrize(
    ("writers", "options"), [("a", {}), ("abc", {}), ("abcd", {"split_by_writer": False})]
)
def test_with_one_writer_to_a_class_or_on_request_the_strokes_decide(writers, options, tmp_path):
    rows = [row | {"writer": writers[i % len(writers)]} for i, row in enumerate(ROWS)]
    named = prepare(write(tmp_path / "a.csv", as_csv(rows)), tmp_path / "named", **options)
    plain = prepare(write(tmp_path / "b.csv", as_csv(ROWS)), tmp_path / "plain")
    assert named.manifest["id"] == plain.manifest["id"]


def test_drawings_that_were_trained_on_are_found_under_any_key_or_label(tmp_path):
    trained = prepare(write(tmp_path / "a.csv", as_csv(ROWS)), tmp_path / "a", validation_share=0.1)
    seen = contents(trained, "train")[:7] + contents(trained, "validation")
    copies = [{"word": "other", "drawing": strokes} for *_, strokes in [*seen, seen[0]]]
    file = write(tmp_path / "b.csv", as_csv(copies + kaggle_rows(seed=1), ["word", "drawing"]))
    assert count_trained_on(prepare(file, tmp_path / "b"), SPLITS, [trained]) == 8
    assert count_trained_on(trained, ["validation"], [trained]) == 0
