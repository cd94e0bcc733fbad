"""The web export in Chromium: how often it agrees with `Predictor`, and how soon it guesses.

The model is the default recipe's, and the drawings are the raw ones in `pairs`.
"""

import gzip
import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import Page

from benchmarks.browser import chromium
from benchmarks.common import real_data, result_of, scratch
from trainers.inference.predictor import Predictor

NODE_MODULES = Path(sys.prefix, "node_modules")  # where .ci/run installs onnxruntime-web
LOAD = """async (folder) => {
    const ort = await import("./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs");
    window.model = await (await import("./sketchray.js")).load(folder, ort);
}"""
GUESS = """async (text) => {
    const found = [];
    for (const strokes of JSON.parse(text)) {
        const started = performance.now();
        const [[name] = [""]] = await model.guess(strokes, 1, { reject: true });
        found.push(`${performance.now() - started} ${name}`);
    }
    return found;
}"""


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def opened(export: Path) -> Iterator[Page]:
    """The export's page, with the model as `window.model`."""
    (export / "node_modules").symlink_to(NODE_MODULES)
    files = partial(QuietFiles, directory=str(export))
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server, chromium() as page:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.evaluate(LOAD, "./")
        yield page
        server.shutdown()


def compare(page: Page, predictor: Predictor, pairs: Path) -> tuple[np.ndarray, list[float]]:
    """Return whether each top guess or rejection agrees, and the browser's milliseconds."""
    with gzip.open(pairs / "raw.ndjson.gz") as file:
        drawings = [json.loads(line)["drawing"] for line in file]
    expected = np.array(predictor.classes)[predictor.probabilities(drawings).argmax(axis=1)]
    expected[predictor.rejects(drawings)] = ""
    found = [each.split(" ", 1) for each in page.evaluate(GUESS, json.dumps(drawings))]
    return expected == [name for _, name in found], [float(taken) for taken, _ in found]


def main() -> None:
    with scratch() as folder:
        where = ("--storage", folder)
        data = (real_data() / "train_simplified", "--per-class", 300)
        result_of("train", *data, "--name=web", "--minutes=0.4", *where)
        result_of("export", "web", "--format=web", "--out", folder / "web", *where)
        with opened(folder / "web") as page:
            same, taken = compare(page, Predictor(folder / "runs/web"), real_data() / "pairs")
    print(f"{same.mean():.2%} of {len(same):,} top guesses and rejections agree")
    print(
        "a guess: median {:.1f} ms, 99th percentile {:.1f} ms".format(
            *np.percentile(taken, [50, 99])
        )
    )


if __name__ == "__main__":
    main()
