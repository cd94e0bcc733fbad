"""The dashboard's server, and Chromium pointed at it."""

import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Page, sync_playwright

from benchmarks.common import sketchray

QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def served(storage: object, port: int = 8599) -> Iterator[str]:
    with sketchray("dashboard", "--storage", storage, "--port", port, "--no-token") as server:
        try:
            while not is_listening(port) and server.poll() is None:
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@contextmanager
def chromium(**options: Any) -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1360, "height": 900}, **options)
        page.set_default_timeout(60_000)
        yield page
        browser.close()


def draw(page: Page, stroke: Sequence[tuple[float, float]]) -> None:
    """`stroke` is points from 0 to 1."""
    box = page.get_by_label("Drawing area").bounding_box()
    assert box
    first, *rest = ((box["x"] + box["height"] * x, box["y"] + box["height"] * y) for x, y in stroke)
    page.mouse.move(*first)
    page.mouse.down()
    for point in rest:
        page.mouse.move(*point, steps=3)
    page.mouse.up()
