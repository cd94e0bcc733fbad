"""Clusters whose nodes share no disk, and clusters that have yet to grow."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from app.cloud import spot
from app.cluster import autoscaler
from app.cluster.sizing import size_workers
from tests.helpers import ROOT, Command, call, serving, wait_until, write
from trainers.config import Resources
from trainers.runs.run import Run
from trainers.storage import Location

SHORT = ("--recipe", "demo", "--steps", 60, "--batch-size", 32)


@pytest.mark.slow
def test_two_nodes_train_from_s3_and_refuse_storage_that_they_lack(
    bucket, nodes, own_cache, doodles_csv, tmp_path
):
    address, order = nodes
    caches = [own_cache(), own_cache()]
    for cache in caches:
        order("add", json.dumps({"env": {"SKETCHRAY_CACHE": cache}}))
    source, storage = bucket / "nodes/doodles.csv", bucket / "nodes/storage"
    source.upload(doodles_csv)
    where = ("--address", address, "--storage", storage)
    summary = Command("train", source, "--name", "run", *SHORT, *where).finish().json

    run = Run.open(storage, "run")
    assert (summary["status"], summary["workers"]) == ("finished", 2)
    assert len({report.node for report in run.last_attempt().reports(2)}) == 2
    assert [row["step"] for row in run.history()] == list(range(1, 61))
    for cache in caches:
        assert Path(cache, "datasets", run.record.dataset_id, "train.index").exists()
    assert "RayTrainWorker" in call("logs", "run", "--storage", storage).json["log"]

    out = bucket / "nodes/out.csv"
    Command("predict", "run", "--data", source, "--out", out, *where).finish()
    assert len(out.read().splitlines()) == 641
    assert call("delete", "run", "--storage", storage).status == 0 and not run.folder.files()

    unwritable = write(tmp_path / "file", "") / "below"
    doctor = Command("doctor", "--address", address, "--storage", unwritable).finish(1).json
    assert [(c["name"], c["ok"]) for c in doctor["checks"]] == [
        ("storage", False),
        ("workers", False),
    ]

    # In a mount namespace, the driver gets a folder of its own.
    (private := tmp_path / "private").mkdir()
    mount = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs none {private} && "$@"', "sh"]
    if subprocess.run([*mount, "true"]).returncode:
        pytest.skip("its last part needs mount namespaces")
    words = ("train", "@doodles", "--address", address, "--storage", private)
    refused = Command(*words, prefix=mount).finish(2).json
    assert refused["code"] == "not_shared" and str(private) in refused["error"]


@pytest.mark.slow
def test_a_run_on_gcs_waits_for_gpu_nodes_and_each_worker_gets_one_gpu(
    gcs, nodes, own_cache, doodles, storage, monkeypatch
):
    (address, order), bucket = nodes, Location.of("gs://doodles")
    order("add", json.dumps({"env": {"SKETCHRAY_CACHE": own_cache()}}))  # a CPU to fall back on
    kinds = "available_node_types: {gpu: {max_workers: 1, resources: {CPU: 2, GPU: 2}}}"
    monkeypatch.setenv(autoscaler.VARIABLE, kinds)
    local = Command("train", doodles.location, "--address", address).finish(2)
    assert local.json["code"] == "not_shared"

    doodles.location.copy_to(dataset := bucket / "growing/dataset")
    run = Run.named(bucket / "growing", "run")
    where = ("--address", address, "--storage", bucket / "growing")
    impatient = ("--set", "recovery.queue_timeout=5s", "--set", "resources.require_gpu=false")
    failed = Command("train", dataset, "--name", "run", *SHORT, *impatient, *where).finish(1).json
    assert (failed["failure"]["code"], failed["step"]) == ("queue_timeout", 0)

    patient = ("--set", "recovery.queue_timeout=5m", "--minutes", 9)
    with Command("resume", "run", *patient, *where) as command:
        pending = command.wait_for(lambda: json.loads(order("state"))["pending"])
        assert pending == [[{"CPU": 1, "GPU": 1}] * 2]
        assert run.summary().status == "queued"
        cards = {"CUDA_VISIBLE_DEVICES": "0,1", "SKETCHRAY_CACHE": own_cache()}
        node = order("add", json.dumps({"num_cpus": 2, "num_gpus": 2, "env": cards}))
        command.wait_for(lambda: run.summary().step)
        reports = run.last_attempt().reports(2)
        assert sorted((r.node, r.visible_gpus) for r in reports) == [(node, "0"), (node, "1")]
        assert what_others_see(address, node) == [["", "INFO"]] * 2
        stopped = call("stop", "run", "--storage", bucket / "growing").json
        command.finish()
    assert run.checkpoints.origin(run.checkpoints.latest()) == (2, stopped["step"])
    wait_until(lambda: json.loads(order("state"))["free"].get("GPU") == 2, 30)


def what_others_see(address, node):
    """The variables of a driver that had both cards, and of its task on the GPU node."""
    script = f"""
import json, os
from app.cluster.address import Address
from app.cluster.session import Cluster
from app.console.terminal import Terminal
with Cluster(Address({address!r}), Terminal()) as cluster:
    cluster.connect()
    import ray
    from app.cluster.worker_group import on_node
    look = lambda: [os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "NCCL_DEBUG")]
    seen = [look(), ray.get(on_node({node!r}, look))]
print(json.dumps(seen))
"""
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "0,1", "NCCL_DEBUG": "INFO"}
    return json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=env))


def test_runs_are_sized_by_the_file_of_this_clusters_autoscaler():
    flags = ["--autoscaling-config=cluster.yaml", "--gcs-address=127.0.0.1:4321"]
    waiting = [sys.executable, "-c", "print(flush=True); input()", *flags]
    with subprocess.Popen(
        waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT
    ) as monitor:
        monitor.stdout.readline()
        workers, of_another = (autoscaler.possible_workers(f"127.0.0.1:{p}") for p in (4321, 321))
        monitor.kill()
    sizing = size_workers(Resources(), [{"CPU": 8}, *workers])
    assert (sizing.most, sizing.gpus, sizing.cpus, of_another) == (4, 1, 8, [])


def test_the_spot_watcher_reads_the_notice_of_aws():
    def answer(request, status):
        if request.command == "PUT":
            return 200, "secret"
        return status if request.headers["X-aws-ec2-metadata-token"] == "secret" else 401, ""

    for status in (404, 200):
        with serving(partial(answer, status=status)) as url:
            assert spot.has_notice("aws", url) == (status == 200)
