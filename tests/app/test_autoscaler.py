"""Ray's real autoscaler, over its fake node provider with logical GPUs."""

import json
import os
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
from ray._private import ray_constants
from ray.autoscaler._private.fake_multi_node.node_provider import (
    FAKE_HEAD_NODE_ID,
    FakeMultiNodeProvider,
)

from app.cluster import local
from tests.app.namespaces import run_apart, shell
from tests.fake_gcs import serving_gcs
from tests.helpers import ROOT, Command, wait_until, write
from tests.processes import kill_tree, running
from trainers.runs.sweep import Sweep
from trainers.storage import Location

MODEL = f"{ROOT}/tests/trainers/training/user_models.py:unhurried"


class Cloud(FakeMultiNodeProvider):
    """It starts no more nodes than the file ~/quota says, and notes each request in ~/asked."""

    def create_node_with_resources_and_labels(self, config, tags, count, resources, labels):
        write(Path.home() / "asked", "")
        for _ in range(count):
            if len(self.non_terminated_nodes({})) > int((Path.home() / "quota").read_text()):
                raise RuntimeError("Quota 'GPUS_ALL_REGIONS' exceeded")
            # Nodes that shared this folder would delete each other's half-unpacked code.
            ray_constants.DEFAULT_RUNTIME_ENV_DIR_NAME = f"runtime_resources_{uuid.uuid4().hex}"
            super().create_node_with_resources_and_labels(config, tags, 1, resources, labels)


def gpu_nodes():
    return running("raylet", "GPU,1")


def start_the_head(home):
    gpu = {"CPU": 1, "GPU": 1, "object_store_memory": 100_000_000}
    provider = {"type": "external", "module": "tests.app.test_autoscaler.Cloud"}
    provider |= {"use_node_id_as_ip": True, "disable_node_updaters": True}
    provider |= {"disable_launch_config_check": True, "head_node_id": FAKE_HEAD_NODE_ID}
    config = {
        "cluster_name": "fake",
        "provider": provider,
        "auth": {},
        "max_workers": 2,
        "idle_timeout_minutes": 0.25,
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": gpu, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
    }
    for kind in ("setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"):
        config[f"{kind}_commands"] = []
    config |= {"initialization_commands": [], "cluster_synced_files": [], "file_mounts": {}}
    provider["launch_multiple"] = True
    write(home / "ray_bootstrap_config.yaml", json.dumps(config))
    shell(
        f"RAY_FAKE_CLUSTER=1 RAY_enable_autoscaler_v2=1 AUTOSCALER_UPDATE_INTERVAL_S=1 "
        f"PYTHONPATH={ROOT} RAY_CLOUD_INSTANCE_ID={FAKE_HEAD_NODE_ID} CUDA_VISIBLE_DEVICES=0 "
        f"RAY_OVERRIDE_NODE_ID_FOR_TESTING={FAKE_HEAD_NODE_ID} "
        "ray start --head --num-cpus=0 --num-gpus=0 --object-store-memory=100000000 "
        "--include-dashboard=false --autoscaling-config=$HOME/ray_bootstrap_config.yaml"
    )


@contextmanager
def log_shown(run):
    """The stand-in's bucket ends with the test."""
    try:
        yield
    finally:
        print(run.log.read().decode())


def sweep_from_zero(home, drawings):
    home, storage = Path(home), Location.of("gs://doodles/storage")
    with serving_gcs() as gcs:
        os.environ.update(local.ENVIRONMENT, RAY_AUTH_TOKEN="t" * 32, STORAGE_EMULATOR_HOST=gcs.url)
        write(home / "quota", "0")
        start_the_head(home)
        (source := Location.of("gs://doodles/doodles.csv")).upload(Path(drawings))
        where = ("--address", "127.0.0.1:6379", "--storage", storage)
        Command("prepare", source, "--out", storage / "data", *where).finish()
        assert not (home / "asked").exists()

        space = write(home / "space.yaml", "seed: {grid: [1, 2]}")
        keys = (f"model={MODEL}", "resources.require_gpu=false", "validations=1")
        flags = ("--name=s", "--recipe=demo", "--steps=400", "--batch-size=32", "--price=3600")
        flags += ("--checkpoint-every=20", "--space", space, *(f"--set={key}" for key in keys))
        sweep, first = (s := Sweep.named(storage, "s")), s.trial_run(0)
        with Command("sweep", storage / "data", *flags, *where) as command, log_shown(sweep.run):
            command.wait_for(
                lambda: sweep.run.is_created() and "Quota" in (sweep.run.summary().message or "")
            )
            assert sweep.run.summary().status == "queued" and not sweep.standings()

            write(home / "quota", "1")
            command.wait_for(lambda: first.checkpoints.latest())
            assert len(sweep.standings()) == 1
            (node,) = gpu_nodes()
            kill_tree(node)
            write(home / "quota", "2")
            command.wait_for(lambda: len(gpu_nodes()) == 2)
            result = command.finish().json

        assert [(t["status"], t["step"]) for t in result["trials"]] == [("finished", 400)] * 2
        assert first.summary().restarts == 1 and first.last_attempt().plan().checkpoint
        assert [row["step"] for row in first.history()] == list(range(1, 401))
        wait_until(lambda: not gpu_nodes(), 90)

        (home / "asked").unlink()
        out = home / "out.csv"
        said = Command("predict", "s-000", "--data", source, "--out", out, *where).finish().said
        assert "runs on a CPU" in said and len(out.read_text().splitlines()) == 641
        assert not (home / "asked").exists()


@pytest.mark.slow
@pytest.mark.alone
def test_a_sweep_scales_from_zero_loses_a_node_and_returns_to_zero(tmp_path, doodles_csv):
    run_apart(sweep_from_zero, tmp_path, doodles_csv)
