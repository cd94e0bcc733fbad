"""A newcomer's way through the dashboard, in Chromium, with a real head and real runs."""

import re
import shutil
import zipfile
from contextlib import contextmanager
from urllib.parse import unquote

import numpy as np
import pytest
import requests
from playwright.sync_api import expect

from app.data import doodles
from app.jobs import local_head
from app.web.settings import differences
from benchmarks.browser import chromium, draw, is_listening
from tests.helpers import ROOT, Command, as_csv, as_ndjson, free_port, serving, wait_until, write
from trainers.runs.run import Run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
]
expect.set_options(timeout=120_000)
STAR = [(0.5 + 0.4 * np.sin(a), 0.5 - 0.4 * np.cos(a)) for a in np.arange(6) * 0.8 * np.pi]


@contextmanager
def served(*flags, port=None, token=False, **options):
    """Gives the URL and the command. Whatever it has started is killed at the end."""
    flags += () if token else ("--no-token",)
    port = port or free_port()
    with Command("dashboard", "--port", port, *flags, **options) as command:
        command.wait_for(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}", command


def bucket_of_generated_drawings(request):
    name = unquote(request.path).rpartition("/")[2].removesuffix(".ndjson")
    others = {"apple": "clock", "bicycle": "arrow", "cat": "spiral", "lightning": "zigzag"}
    figure = name if name in doodles.FIGURES else others.get(name, "face")
    rng = np.random.default_rng(list(name.encode()))
    rows = ({"word": name, "drawing": doodles.draw(figure, rng)} for _ in range(200))
    return 200, as_ndjson(rows)


def click(page, name):
    named = {"name": re.compile(f"(^| ){name}$")}
    page.get_by_role("button", **named).or_(page.get_by_role("link", **named)).first.click()


def plotted_steps(page):
    return int(re.sub(r"\D", "", page.get_by_text("Up to step").inner_text()))


def test_from_no_data_to_a_guess(storage, own_cache, monkeypatch, doodles_csv):
    monkeypatch.setenv("SKETCHRAY_CACHE", own_cache())
    with (
        serving(bucket_of_generated_drawings) as bucket,
        served(env={"SKETCHRAY_DOWNLOAD_URL": bucket}) as (url, server),
        chromium() as page,
    ):
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        page.get_by_label("Workers").fill("999")
        expect(page.get_by_text("can never fit")).to_be_visible()
        page.get_by_label("Workers").fill("1")
        page.get_by_label("Name", exact=True).fill("mine")
        page.get_by_label("How many").fill("9")
        page.get_by_label("How many").press("Enter")
        expect(page.locator("pre code")).to_contain_text("--name mine --minutes 9 --workers 1")
        page.get_by_role("button", name="Launch run").dblclick()
        expect(page.get_by_role("heading", name="Launching")).to_be_visible()
        page.reload()

        expect(page.get_by_role("heading", name="mine")).to_be_visible()
        expect(page.get_by_text("Up to step")).to_be_visible()
        first, curve = plotted_steps(page), page.locator(".mark-line path").first
        shape = curve.get_attribute("d")
        wait_until(lambda: plotted_steps(page) > first and curve.get_attribute("d") != shape)
        assert len(local_head.find().jobs()) == 1

        click(page, "Stop")
        expect(page.locator(".badge")).to_have_text("stopped")
        run = Run.open(storage, "mine")
        stopped_at = run.summary().step
        click(page, "Resume")
        five_seconds_more = (run.history()[-1]["seconds"] + 5) / 60
        page.get_by_label("How many").fill(f"{five_seconds_more:.2f}")
        page.get_by_label("Most dollars in all").click()
        click(page, "Resume now")
        expect(page.locator(".badge")).to_have_text("running")
        server.process.kill()  # The run goes on without its dashboard.
        wait_until(lambda: run.summary().status == "finished", 240)
        assert run.summary().step > stopped_at

        with served(port=int(url.rpartition(":")[2])):
            page.goto(f"{url}/runs?run=mine")
            page.get_by_role("tab", name="Model").click()
            click(page, "Export")
            with page.expect_download(timeout=180_000) as download:
                click(page, "Download as ONNX")
            assert "onnx/model.onnx" in zipfile.ZipFile(download.value.path()).namelist()
            page.locator("input[type=file]").set_input_files(doodles_csv)
            click(page, "Predict")
            page.reload()
            page.get_by_role("tab", name="Model").click()
            expect(page.get_by_text("Guessed 640 drawings")).to_be_visible()

            click(page, "Try it")
            draw(page, STAR)
            expect(page.locator(".guesses span").first).to_have_text("star")
            click(page, "Clear")
            expect(page.get_by_text("Its guesses will appear here")).to_be_visible()

            page.get_by_role("link", name="Cluster").click()
            expect(page.get_by_role("heading", name="Nodes")).to_be_visible()
            expect(page.locator(".notice.error")).to_have_count(0)
            other = page.context.browser.new_page()
            other.goto(page.url)
            expect(other.get_by_role("heading", name="Nodes")).to_be_visible()
            click(page, "End the head")
            click(page, "End it now")
            for tab in (page, other):
                expect(tab.get_by_text("No head is up")).to_be_visible()
            page.goto(f"{url}/runs?run=mine")
            expect(page.get_by_text("Up to step")).to_be_visible()
        assert [each for each in asked if not each.startswith((url, "data:", "blob:"))] == []


def choose(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option, exact=True).click()


def test_an_upload_with_other_columns_a_clone_while_it_runs_and_a_longer_budget(storage, tmp_path):
    rng, first, second = np.random.default_rng(0), *(Run.named(storage, n) for n in ("one", "two"))
    rows = [
        {"sign": name, "ink": doodles.draw(name, rng), "who": f"writer {number % 9}"}
        for number, name in enumerate(["star", "house", "fish"] * 60)
    ]
    with served() as (url, _), chromium() as page:
        page.goto(url)
        page.get_by_role("radiogroup").get_by_text("Upload", exact=True).click()
        expect(page.get_by_text("SVG or InkML")).to_be_visible()
        page.locator("input[type=file]").first.set_input_files(
            write(tmp_path / "signs.csv", as_csv(rows))
        )
        expect(page.locator(".notice.error")).to_contain_text("“Strokes column”")
        for role, column in {"Strokes": "ink", "Label": "sign", "Writer": "who"}.items():
            choose(page, f"{role} column", column)
            expect(page.locator("pre code")).to_contain_text(f"={column}")
        typed = {"Name": "one", "How many": "0.3", "Workers": "1", "Dollars a worker-hour": "$0.35"}
        for label, text in typed.items():
            page.get_by_label(label, exact=True).fill(text)
        expect(page.locator("pre code")).to_contain_text("--minutes 0.3 --workers 1 --price 0.35")
        page.reload()
        expect(page.get_by_text("180 drawings of 3 classes")).to_be_visible()
        click(page, "Launch run")

        expect(page.locator(".badge")).to_have_text("running")
        click(page, "Clone")
        expect(page.get_by_text("These are the settings of one")).to_be_visible()
        assert first.summary().is_live
        page.get_by_label("Name", exact=True).fill("two")
        page.get_by_label("Config keys").fill("seed=5")
        page.get_by_label("Config keys").blur()
        expect(page.locator("pre code")).to_contain_text("--seed 5")
        click(page, "Launch run")
        expect(page.get_by_role("heading", name="two")).to_be_visible()
        assert list(differences([first, second]).index) == ["seed"]
        assert first.record.dataset_id == second.record.dataset_id
        click(page, "Stop")

        click(page, "All runs")
        page.get_by_label("Filter by name").fill("one")
        expect(page.get_by_text("1 of 2 runs")).to_be_visible()
        page.locator("[data-testid=stDataFrame]").click(position={"x": 22, "y": 50}, delay=200)
        expect(page.get_by_role("heading", name="one")).to_be_visible()
        expect(page.locator(".badge")).to_have_text("finished")
        steps = first.summary().step
        click(page, "Resume")
        expect(page.get_by_text("give it a longer budget")).to_be_visible()
        page.get_by_label("How many").fill("0.36")
        page.get_by_label("Most dollars in all").click()
        click(page, "Resume now")
        wait_until(
            lambda: (first.summary().attempt, first.summary().status) == (2, "finished"), 120
        )
        assert first.summary().step > steps and first.config().price == 0.35


def test_with_no_password_it_answers_only_to_its_own_names(storage, tmp_path):
    """A web page could point a name of its own at loopback. The project has an `app` too."""
    write(tmp_path / "app.py", "raise ImportError('the user has one too')")
    with (
        served(cwd=tmp_path, env={"PYTHONPATH": f"{tmp_path}:{ROOT}"}) as (url, _),
        chromium() as page,
    ):

        def status(host):
            upgrade = {
                "Connection": "Upgrade",
                "Upgrade": "websocket",
                "Sec-WebSocket-Version": "13",
            }
            headers = upgrade | {"Sec-WebSocket-Key": "A" * 22 + "==", "Host": host}
            with requests.get(f"{url}/_stcore/stream", headers=headers, stream=True) as response:
                return response.status_code

        assert [status(host) for host in ("localhost", "127.0.0.1")] == [101, 101]
        assert status("rebound.example") in (400, 403)
        page.goto(f"{url}/runs")
        click(page, "Launch a run")
        expect(page.get_by_role("heading", name="Check and launch")).to_be_visible()
