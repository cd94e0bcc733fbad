"""`export --format web`, in Chromium."""

import json
import shutil
from itertools import product

import numpy as np
import pytest
from playwright.sync_api import expect

from app.config.build import read_recipe
from app.data.doodles import FIGURES
from app.data.doodles import draw as doodle
from benchmarks.browser import draw
from benchmarks.gestures import random_walk
from benchmarks.web_export import NODE_MODULES, compare, opened
from tests.helpers import call
from trainers.inference.export import TEST_STROKES
from trainers.inference.predictor import Predictor, pack_raw
from trainers.inference.runtimes import as_views
from trainers.strokes.encode import encode
from trainers.strokes.settings import Encoding

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (shutil.which("chromium") and NODE_MODULES.exists()),
        reason="needs chromium and onnxruntime-web",
    ),
]
ENCODE = """async ([strokes, encoding]) => {
    const { encode } = await import("./encode.js");
    const { readStrokes } = await import("./strokes.js");
    return encode(readStrokes(strokes), encoding).map((view) => Array.from(view.values));
}"""


def test_the_browser_guesses_as_python_does(solo, new_run, tmp_path, request):
    quick = read_recipe("quick")
    run = new_run(
        "joint", model_options={}, encoding=quick["encoding"], budget__steps=150, junk=0.1
    )
    solo.train(run)
    assert call("export", run.name, "--format", "web", "--out", tmp_path / "web").status == 0
    predictor = Predictor(run)
    with opened(tmp_path / "web") as page:
        for vector in json.loads((tmp_path / "web/model.json").read_text())["test_vectors"]:
            logits = page.evaluate("strokes => model.logits(strokes)", vector["strokes"])
            np.testing.assert_allclose(logits, vector["logits"], atol=0.05)

        for name, keep_size in product(("pen", "points", "directions", "grey", "order"), (0, 1)):
            encoding = Encoding(name=name, keep_size=bool(keep_size))
            for strokes in TEST_STROKES:
                (ours,) = page.evaluate(ENCODE, [strokes, encoding.model_dump()])
                (theirs,) = as_views(encode(pack_raw([strokes]), encoding))
                assert np.abs(ours - theirs.ravel()).max() < 0.04, name

        pad = [{"points": [{"x": 5.5, "y": 90, "time": 1}, {"x": 300, "y": 4, "time": 9}]}]
        ours, theirs = page.evaluate("pad => model.guess(pad, 2)", pad), predictor.guess(pad, 2)
        assert dict(ours) == pytest.approx(dict(theirs), abs=0.01)

        rng = np.random.default_rng(0)
        drawings = [random_walk(rng) for _ in range(5)] + [doodle(name, rng) for name in FIGURES]
        guesses = [page.evaluate("s => model.guess(s, 1, {reject: true})", s) for s in drawings]
        assert [not each for each in guesses] == predictor.rejects(drawings).tolist()
        assert any(guesses) and not all(guesses)

        expect(page.get_by_text("It knows 16 classes")).to_be_visible()
        draw(
            page,
            [(0.5 + 0.4 * np.sin(a), 0.5 - 0.4 * np.cos(a)) for a in np.arange(6) * 0.8 * np.pi],
        )
        expect(page.locator("li span").first).to_have_text("star")

        pairs = request.getfixturevalue("real_data") / "pairs"
        assert compare(page, predictor, pairs)[0].mean() >= 0.99
