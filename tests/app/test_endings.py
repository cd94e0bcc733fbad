"""Every ending gives one message, the right status, and with --json one object."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from app.console.signals import handling_signals, interrupt, noting_signals
from app.console.terminal import Terminal
from tests.helpers import ROOT, Command, call, refusal_code, wait_until, write
from tests.processes import running
from trainers.runs.run import Run

PROGRAM = [sys.executable, "-m", "sketchray"]


@pytest.fixture
def temporary(monkeypatch):
    """The temporary folders that the test's commands have made. A socket needs a short path."""
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield lambda: {path.name for path in Path(folder).glob("sketchray-*")}


def test_a_mistake_in_the_words_gives_json_too():
    done = subprocess.run([*PROGRAM, "runs", "--nonsense", "--json"], cwd=ROOT, capture_output=True)
    assert done.returncode == 2 and "--nonsense" in json.loads(done.stdout)["error"]


def test_a_fault_of_ours_is_one_message_with_the_details_in_a_file(monkeypatch, tmp_path):
    monkeypatch.setenv("SKETCHRAY_CACHE", str(tmp_path))
    monkeypatch.setattr(Run, "all", lambda _: 1 / 0)
    result = call("runs")
    assert (result.status, result.json["code"]) == (1, "internal")
    assert result.said == f"Error: {result.json['error']}\n"
    assert "ZeroDivisionError" in result.said and str(tmp_path / "last-error.txt") in result.said
    assert "Traceback" in (tmp_path / "last-error.txt").read_text()


def test_a_result_that_cannot_be_written_is_an_error(storage):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run([*PROGRAM, "runs"], cwd=ROOT, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1) and b"No space" in done.stderr


def test_a_reader_that_stalls_or_leaves_holds_nothing_up(monkeypatch):
    reader, writer = os.pipe()
    with os.fdopen(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stderr", pipe)
        terminal = Terminal(prints_json=True)
        for _ in range(100):  # far more than a pipe holds
            terminal.note("x" * 10_000)
        os.close(reader)
        assert terminal.flush() is None


def test_one_sigterm_that_arrives_by_two_ways_counts_once():
    heard = []
    with noting_signals(heard):
        for number in (signal.SIGTERM, signal.SIGTERM, signal.SIGINT, signal.SIGINT):
            signal.raise_signal(number)
    assert heard == [signal.SIGTERM, signal.SIGINT, signal.SIGINT]


def test_an_interrupt_waits_for_the_end_of_an_import(tmp_path, monkeypatch):
    write(tmp_path / "slow_library.py", "import signal; signal.raise_signal(2); whole = True")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(KeyboardInterrupt), handling_signals(interrupt):
        import slow_library

        time.sleep(60)
    assert slow_library.whole


@pytest.mark.parametrize("moment", ["imports", "gcs_server"])
@pytest.mark.slow
def test_ctrl_c_while_starting(moment, doodles, storage, temporary):
    def has_begun():
        status = (ROOT / f"/proc/{command.process.pid}/status").read_text()
        return "SigBlk:\t0000000000004002" in status or len(command.processes()) > 1

    with Command("train", doodles.location) as command:
        command.wait_for(has_begun if moment == "imports" else lambda: command.named(moment))
        os.killpg(command.process.pid, signal.SIGINT)
        result = command.finish(130)
    assert result.json["code"] == "interrupted"
    assert [line for line in result.said.splitlines() if "validation" not in line] == [
        "Interrupted."
    ]
    assert not temporary() and not storage.files()


@pytest.mark.slow
def test_fine_tuning_outlives_its_reader_and_saves_when_its_terminal_closes(
    solo, new_run, doodles, storage, temporary
):
    parent = new_run(budget__steps=100)
    solo.train(parent)
    run = Run.named(storage, "run")
    flags = ["--name", "run", "--minutes", "9", "--set", f"init_from={parent.name}", "--json"]
    mild = ["--recipe", "quick", "--batch-size", "32"]  # `few` distorts more than the parent saw.
    with subprocess.Popen(
        [*PROGRAM, "train", doodles.location.uri, *flags, *mild],
        cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True,
    ) as process:  # fmt: skip
        assert any(line.startswith(b"Run run") for line in process.stdout)
        process.stdout.close()
        wait_until(lambda: process.poll() is not None or run.summary().step > 5, 120)
        assert refusal_code("resume", "run") == "still_running"
        descendants = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGHUP)  # to the whole group, as a terminal does
    summary = run.summary()
    assert (process.returncode, summary.status, summary.workers) == (0, "stopped", 1)
    assert run.checkpoints.origin(run.checkpoints.latest()) == (1, summary.step)
    assert run.model_card().step == summary.step
    assert not temporary() and not running(among=descendants)
    assert (run.config().model, run.config().encoding) == ("small_cnn", parent.config().encoding)
    assert run.history()[0]["top1"] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("daemon", ["raylet", "gcs_server"])
def test_the_death_of_a_daemon_is_reported(daemon, doodles, storage, temporary):
    run = Run.named(storage, "run")
    with Command("train", doodles.location, "--name", "run", "--recipe", "demo") as command:
        command.wait_for(lambda: run.is_created() and run.last_attempt().plan())
        command.named(daemon)[0].kill()
        result = command.finish(1)
    assert result.json["code"] == "driver_died" and "sketchray resume run" in result.said
    assert result.said.count("Error: ") == 1
    assert run.summary().status == "lost" and not temporary()


@pytest.mark.slow
def test_a_killed_command_takes_all_of_its_own_along(doodles, storage, temporary):
    with Command("train", doodles.location) as command:
        command.wait_for(lambda: command.named("raylet"))
        command.process.kill()
        wait_until(lambda: not command.processes(), 30)
    assert not temporary()
