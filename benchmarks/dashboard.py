"""How soon the dashboard's pages appear in Chromium with 200 long runs, and how soon it guesses.

The baseline is the same pages with one short run.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from playwright.sync_api import Page

from benchmarks.browser import chromium, draw, served
from benchmarks.common import result_of, scratch
from benchmarks.made_up_runs import make_up
from trainers.storage import Location


def timed(what: str, action: Callable[[int], object], times: int = 7) -> None:
    seconds = []
    for turn in range(times):
        started = time.perf_counter()
        action(turn)
        seconds.append(time.perf_counter() - started)
    print(f"  {what}: median {median(seconds):.2f} s, most {max(seconds):.2f} s")


def time_pages(storage: Path, runs: int, steps: int) -> None:
    for number in range(runs):
        make_up(Location.of(storage), f"run-{number}", steps)
    print(f"{runs} run(s) of {steps:,} steps, each time a full page load")
    with served(storage) as url, chromium() as page:
        page.goto(f"{url}/cluster")  # The server's first visitor waits for its imports.
        page.get_by_text("No head is up").wait_for()

        def load(path: str, selector: str) -> None:
            page.goto(url + path)
            page.wait_for_function("found => document.querySelector(found)", arg=selector)

        timed("table", lambda _: load("/runs", "[data-testid=stDataFrame] canvas"))
        timed("run", lambda turn: load(f"/runs?run=run-{turn % runs}", ".mark-line path"))


def time_guesses(page: Page) -> None:
    seconds = []
    for stroke in range(1, 16):
        draw(page, [(0.05 * stroke, 0.2), (0.5, 0.5), (0.9, 0.05 * stroke)])
        started = time.perf_counter()
        page.wait_for_function(f"document.body.innerText.includes('After stroke {stroke}')")
        seconds.append(time.perf_counter() - started)
    print(f"a guess: median {median(seconds):.3f} s, most {max(seconds):.3f} s")


def main() -> None:
    with scratch() as folder:
        os.environ.pop("RAY_ADDRESS", None)
        time_pages(folder / "few", 1, 100)
        time_pages(folder / "many", 200, 10_000)
        result_of("train", "@doodles", "--steps", 20, "--storage", folder / "many")
        with served(folder / "many") as url, chromium() as page:
            page.goto(f"{url}/draw")
            time_guesses(page)


if __name__ == "__main__":
    main()
