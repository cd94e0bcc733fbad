"""A real dashboard, and what a person does with it in Chromium."""

import re
import shutil
from contextlib import contextmanager

import pytest
import requests
from playwright.sync_api import expect

from benchmarks.browser import is_listening
from tests.helpers import Command, free_port

MARKS = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
]
expect.set_options(timeout=120_000)


@contextmanager
def served(*flags, port=None, token=False, **options):
    """Gives the URL and the command. Whatever it has started is killed at the end."""
    flags += () if token else ("--no-token",)
    port = port or free_port()
    with Command("dashboard", "--port", port, *flags, **options) as command:
        command.wait_for(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}", command


def socket_status(url, **headers):
    """The answer to a request for the WebSocket that carries every page."""
    headers |= {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    with requests.get(f"{url}/_stcore/stream", headers=headers, stream=True) as response:
        return response.status_code


def click(page, name):
    named = {"name": re.compile(f"(^| ){re.escape(name)}$")}
    page.get_by_role("button", **named).or_(page.get_by_role("link", **named)).first.click()


def choose(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option, exact=True).click()


def open_from_the_table(page, name):
    page.get_by_label("Filter by name").fill(name)
    expect(page.get_by_text(re.compile(r"^1 of \d+ runs"))).to_be_visible()
    expect(page.locator("[data-testid=stDataFrame] tbody tr")).to_have_count(1)
    page.locator("[data-testid=stDataFrame]").click(position={"x": 22, "y": 50}, delay=200)
    expect(page.get_by_role("heading", name=name)).to_be_visible()
