"""The dashboard's server, and Chromium pointed at it."""

import shutil
import socket
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.helpers import Command, free_port

QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def served(*flags, port=None, **options):
    """Gives the URL and the command. Whatever it has started is killed at the end."""
    port = port or free_port()
    with Command("dashboard", "--port", port, *flags, **options) as command:

        def is_up():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        command.wait_for(is_up)
        yield f"http://127.0.0.1:{port}", command


@contextmanager
def chromium(**options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1360, "height": 900}, **options)
        page.set_default_timeout(60_000)
        yield page
        browser.close()


def draw(page, stroke):
    """`stroke` is points from 0 to 1."""
    box = page.get_by_label("Drawing area").bounding_box()
    first, *rest = ((box["x"] + box["height"] * x, box["y"] + box["height"] * y) for x, y in stroke)
    page.mouse.move(*first)
    page.mouse.down()
    for point in rest:
        page.mouse.move(*point, steps=3)
    page.mouse.up()
