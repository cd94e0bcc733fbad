"""What is checked and packed before a job starts. Small servers play the faulty clusters."""

import io
import json
import os
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest

from app.console import notices
from app.console.notices import Stage
from app.console.terminal import Terminal
from app.jobs import api, spec
from app.jobs.follow import JobReport, follow
from app.jobs.job import ENTRY, Job
from app.jobs.transcript import Transcript
from tests.helpers import ROOT, call, free_port, parse, refusal_code, serving, write


def run_entry(job_spec):
    """The exit status and the log of a job."""
    done = subprocess.run(
        [sys.executable, "-m", ENTRY],
        env=os.environ | {spec.VARIABLE: json.dumps(job_spec._asdict())},
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


@pytest.mark.parametrize(
    ("words", "code", "named"),
    [
        (["trian", "x"], "bad_input", "'train'"),
        (["dashboard"], "bad_input", "'dashboard'"),
        (["train", "x", "--minuts", "1"], "bad_input", "--minuts"),
        (["train", "x", "--set", "model=gone.py"], "not_found", "gone.py"),
        (["train", "x", "--name", "a/b"], "bad_name", "'a/b'"),
        (["train", "x", "--address", "127.0.0.1:6379"], "bad_value", "127.0.0.1:6379"),
    ],
)
def test_a_bad_command_is_refused_before_any_head_starts(words, code, named):
    refused = call("submit", "--json", "--", *words)
    assert (refused.status, refused.json["code"]) == (2, code) and named in refused.json["error"]


def test_a_cluster_that_is_down_or_of_another_version_or_no_ray():
    def refused(url):
        return refusal_code("train", "@doodles", "--address", url)

    assert refused(f"http://127.0.0.1:{free_port()}") == "cluster_unreachable"
    with serving(lambda _: (200, '{"ray_version": "2.9.0"}')) as url:
        assert refused(url) == "cluster_mismatch"
    with serving(lambda _: (200, "<html>")) as url:
        assert refused(url) == "cluster_unreachable"


def test_a_request_whose_answer_is_lost_starts_one_job(monkeypatch):
    monkeypatch.setattr(api.JobsApi.submit.retry, "sleep", lambda _: None)
    started, posts = [], []

    def answer(request):
        if request.command == "GET":
            return (200, '{"status": "RUNNING"}') if started else (404, "")
        posts.append(id := json.loads(request.body)["submission_id"])
        if id in started:
            return 500, "ValueError: Job with submission_id x already exists."
        started.append(id)
        return None

    with serving(answer) as url:
        api.JobsApi(url).submit("x", entrypoint="true")
    assert (started, posts) == (["x"], ["x", "x"])


def test_the_working_dir_holds_our_code_and_each_file_that_the_command_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a/net.py", "b/net.py"):
        write(tmp_path / name, f"def build(shape, classes): return {name!r}")
    write(tmp_path / "space.yaml", "model: {grid: [a/net.py, small_cnn]}")
    write(tmp_path / "names.txt", "cat")
    words = "sweep in --space space.yaml --class-names names.txt --set model=b/net.py"
    job = Job.of(parse(words))
    archive = zipfile.ZipFile(io.BytesIO(job.working_dir.archive()))
    settings = job.request.settings
    assert {"trainers/data/categories.txt", "app/recipes/quick.yaml"} < set(archive.namelist())
    assert job.request.data == [str(tmp_path / "in")]
    assert archive.read(settings["data.class_names"]) == b"cat"
    assert b"b/net.py" in archive.read(settings["model"])
    assert job.request.space == {"model": {"grid": ["inputs/0/net.py", "small_cnn"]}}
    assert b"a/net.py" in archive.read("inputs/0/net.py")


@pytest.mark.parametrize("versions", [{"tensorflow": "2.1.0"}, {"python": "3.10.0"}])
def test_a_node_with_another_version_refuses_the_job(versions):
    assert versions.keys() <= set(spec.MUST_MATCH)
    status, log = run_entry(spec.JobSpec("", versions, [], {}, None, True))
    transcript = Transcript()
    transcript.add(log.strip())
    assert (status, transcript.outcome.code) == (2, "cluster_mismatch")


def test_an_output_that_would_vanish_with_the_job_is_refused(tmp_path, doodles_csv):
    out = tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1/out.csv"
    assert refusal_code("convert", doodles_csv, "--out", out) == "not_shared"


def test_progress_reaches_a_follower_as_data(monkeypatch, capfd):
    clock = iter(range(0, 1000, 20))
    monkeypatch.setattr("app.console.terminal.time", SimpleNamespace(monotonic=clock.__next__))
    terminal, log = Terminal(sends_notices=True), ""

    def transcript():
        nonlocal log
        terminal.flush()
        log += capfd.readouterr().err
        answers = {"/api/jobs/x": {"status": "RUNNING"}, "/api/jobs/x/logs": {"logs": log}}
        with serving(lambda request: (200, json.dumps(answers[request.path]))) as url:
            return JobReport.fetch(api.JobsApi(url), "x").transcript

    with terminal.progress("Downloading") as update:
        update("11 of 12 classes", 0.92)
        terminal.note("Preparing: 50%  is only prose")
        assert transcript().stage == Stage("Downloading", "update", "11 of 12 classes", 0.92)
    assert transcript().stage is None
    with terminal.progress("Starting Ray"):
        assert transcript().stage == Stage("Starting Ray", "start")
    assert transcript().lines == ["Preparing: 50%  is only prose"]


def test_one_fault_of_the_api_does_not_end_following():
    answers = iter([(500, "busy"), (200, '{"status": "STOPPED"}'), (200, '{"logs": ""}')])
    with serving(lambda _: next(answers)) as url:
        outcome = follow(api.JobsApi(url), Job.of(parse("devices")), Terminal(), detach=False)
    assert outcome.code == "interrupted"


@pytest.mark.parametrize(
    "flags",
    ["--set data.validation=val/", "--set data.validation=[val]", "--recipe recipe.yaml"],
)
def test_validation_data_is_named_so_that_the_job_finds_it(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "recipe.yaml", "data.validation: val")
    job = Job.of(parse(f"train @doodles {flags}"))
    assert job.working_dir.not_sent == ["@doodles", str(tmp_path / "val")]
    assert str(tmp_path / "val") in job.request.to_json()


def test_outputs_travel_through_the_storage(doodles_csv, tmp_path):
    storage, out = tmp_path / "storage", tmp_path / "out.csv"
    storage.mkdir()
    job = Job.of(parse(f"convert {doodles_csv} --out {out} --storage {storage}"))
    unshared = {str(out): str(tmp_path / "unseen")}
    request = job.request.to_json()
    status, log = run_entry(spec.JobSpec(request, {}, [], unshared, None, True, job.outbox.uri))
    assert status == 0 and not out.exists()

    answers = iter([{"status": "SUCCEEDED"}, {"logs": log}])
    with serving(lambda _: (200, json.dumps(next(answers)))) as url:
        result = follow(api.JobsApi(url), job, Terminal(), detach=False)
    assert (result.written, result.report["drawings"]) == (str(out), 640)
    assert len(out.read_text().splitlines()) == 641 and not list(storage.iterdir())


@pytest.mark.parametrize(
    ("words", "accepted"),
    [
        ("convert in.csv", ["out"]),
        ("export run --format keras", ["out", "out.json"]),
        ("export run --format onnx", ["out", "out.json", "sketchray_onnx.py"]),
    ],
)
def test_only_the_files_of_a_request_come_back(words, accepted, tmp_path):
    storage, out = tmp_path / "storage", tmp_path / "mine/out"
    storage.mkdir()
    job = Job.of(parse(f"{words} --out {out} --storage {storage}"))
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        for name in ("out", "out.json", "sketchray_onnx.py", "other", "../out"):
            archive.writestr(name, "sent")
    (job.outbox / "sent.zip").write(zipped.getvalue())

    log = notices.encode("output", [str(out), "sent.zip"]) + "\n"
    answers = iter([{"status": "SUCCEEDED"}, {"logs": log}])
    with serving(lambda _: (200, json.dumps(next(answers)))) as url:
        follow(api.JobsApi(url), job, Terminal(), detach=False)
    arrived = sorted(file for file in tmp_path.rglob("*") if file.is_file())
    assert arrived == [out.with_name(name) for name in accepted]
