"""docs/tutorials/quickdraw.md, with generated doodles in place of Google's."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

from app.data import doodles
from tests.helpers import as_ndjson, call, serving
from tests.manual.pages import run_here, run_in_a_shell, tutorial

SMALLER = {"--per-class 2100": "--per-class 330", "--per-class 2000": "--per-class 230"}


def generated_file(request):
    word = Path(request.path).stem
    number = list(doodles.FIGURES).index(word)
    rng = np.random.default_rng(number)
    keys = range(1000 * number, 1000 * number + 340)
    rows = [{"word": word, "key_id": str(key), "drawing": doodles.draw(word, rng)} for key in keys]
    return 200, as_ndjson(rows)


@pytest.mark.slow
def test_from_the_download_to_a_submission(storage, scoring_here, tmp_path, monkeypatch):
    """The last block needs Kaggle's files, so test_pages.py checks only its words."""
    blocks = tutorial("quickdraw", SMALLER | {"--minutes 1": "--steps 40"})
    download, split, train, evaluate, predict, sample, _ = blocks
    monkeypatch.chdir(tmp_path)
    with serving(generated_file) as mirror:
        monkeypatch.setenv("SKETCHRAY_DOWNLOAD_URL", mirror)
        run_here(download)
    run_in_a_shell(split)
    run_in_a_shell(train)
    assert call("runs", "first").json["status"] == "finished"
    drawings, trained_on, scores, *_ = run_here(evaluate).splitlines()
    assert "1,000" in drawings.split() and "0" in trained_on.split()
    run_here(predict)

    answers = [json.loads(line) for line in Path("test.ndjson").read_text().splitlines()]
    header, *rows = csv.reader(Path("submission.csv").read_text().splitlines())
    assert header == next(csv.reader(sample.code.splitlines()))
    assert [key for key, _ in rows] == [answer["key_id"] for answer in answers]
    guesses = [words.split(" ") for _, words in rows]
    assert {len(set(three)) for three in guesses} == {3}
    right = [three[0] == answer["word"] for three, answer in zip(guesses, answers, strict=True)]
    top1 = float(re.search(r"top-1 ([\d.]+)", scores)[1])
    assert np.mean(right) == pytest.approx(top1, abs=0.001) and top1 > 0.8
