"""The files of `cluster init`, with their install commands, on bare machines with a real sshd."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import uv
import yaml

from tests.app.hosts import Network, is_open
from tests.app.namespaces import run_apart, shell
from tests.helpers import Command, call, wait_until, write
from tests.processes import running

HOSTS = {"head": "10.9.0.2", "worker": "10.9.0.3"}
CLOUD_NODE = "10.9.0.4"
POWER_OFF = "900 sudo poweroff"
FIT = """
import keras, numpy as np, sketchray

model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
model.compile("sgd", "mse")
saving = keras.callbacks.ModelCheckpoint("best/model.weights.h5", save_weights_only=True)
sketchray.fit(model, np.ones((8, 4)), np.ones(8), callbacks=[saving], workers=2)
trained = model.get_weights()[0]
model.set_weights([0 * each for each in model.get_weights()])
model.load_weights("best/model.weights.h5")
np.testing.assert_array_equal(model.get_weights()[0], trained)
"""


def init(file, *flags):
    assert call("cluster", "init", *flags, "--out", file).status == 0
    return yaml.safe_load(file.read_text())


def train_on_two_hosts(home, drawings):
    shell("mkdir ~/mine; mount -t tmpfs none ~/mine")  # The hosts don't see this.
    os.environ["RAY_ADDRESS"] = "http://127.0.0.1:8265"
    os.environ["SKETCHRAY_STORAGE"] = str(home / "shared")
    flags = ("--recipe", "demo", "--steps", 30, "--workers", "1:4", "--cpus-per-worker", 2)

    # Each host has a /tmp/ray of its own.
    refused = Command("train", drawings, *flags, "--storage", "/tmp/ray/runs").finish(2).json
    assert refused["code"] == "not_shared"
    summary = Command("train", drawings, "--name", "big", *flags).finish().json
    assert {worker["host"] for worker in summary["per_worker"]} == set(HOSTS)

    Command("predict", "big", "--data", drawings, "--out", home / "mine/out.csv").finish()
    assert len((home / "mine/out.csv").read_text().splitlines()) == 641
    subprocess.run([sys.executable, "-c", FIT], cwd=home / "mine", check=True)


def set_up_as_in_a_cloud(network, home):
    """Install as each kind of node does. As the last, a GCP worker, join the cluster that is up."""
    node = network.boot("cloud", CLOUD_NODE)
    shutil.copytree(home / ".ray", node / ".ray")

    def run(commands):
        for command in commands:
            # No test may power a machine off, or wait as long as a real worker does.
            command = command.replace(POWER_OFF, "5 touch ~/powered-off")
            assert "sudo" not in command and "poweroff" not in command
            variables = f"export RAY_HEAD_IP={HOSTS['head']} RAY_AUTH_MODE=token"
            assert network.run(CLOUD_NODE, f"{variables}; {command}") == 0, command

    assert network.run(CLOUD_NODE, "python3 -V || pip -V || uv -V") != 0
    for cloud, flags in {"aws": (), "gcp": ("--project", "doodles")}.items():
        config = init(home / f"{cloud}.yaml", "--cloud", cloud, "--bucket", "doodles", *flags)
        for kind in ("head", "worker"):
            shell(f"""
                cd {node}; rm -rf venv sketchray; sed -i /SKETCHRAY_STORAGE/d .bashrc
                cp -r {config["file_mounts"]["~/sketchray"]} sketchray
            """)
            run([*config["setup_commands"], *config[f"{kind}_setup_commands"]])
            run(["python -c 'import app.cloud.spot, aiohttp, boto3, googleapiclient, obstore'"])
    run(config["worker_start_ray_commands"])
    assert len(running("raylet")) == 3 and running("python", " app.cloud.spot")
    return node


def follow_the_manual(home, drawings, uv_cache):
    home = Path(home)
    network = Network(home, uv_cache)
    for name, address in HOSTS.items():
        network.boot(name, address)
    file = home / "cluster.yaml"
    write(home / "shared/.keep", "")
    hosts = ("--hosts", ",".join(f"root@{address}" for address in HOSTS.values()))
    init(file, "--cloud", "ssh", *hosts, "--ssh-key", network.key, "--storage", home / "shared")

    shell("RAY_AUTH_MODE=token ray get-auth-token --generate >/dev/null")
    # With statistics on here, `ray up` turns them on for the head too.
    shell(f"RAY_USAGE_STATS_ENABLED=1 ray up -y --no-config-cache {file}")
    assert len(running("raylet")) == 2
    assert running("gcs_server")[0].environ()["RAY_USAGE_STATS_ENABLED"] == "0"
    tunnel = subprocess.Popen(
        ["ray", "dashboard", "--no-config-cache", file], stdin=subprocess.PIPE
    )
    wait_until(lambda: is_open("127.0.0.1", 8265), 120)
    assert not is_open(HOSTS["head"], 8265)
    assert requests.get("http://127.0.0.1:8265/api/jobs/").status_code == 401

    train_on_two_hosts(home, drawings)
    cloud_node = set_up_as_in_a_cloud(network, home)
    assert not (cloud_node / "powered-off").exists()

    tunnel.kill()
    shell(f"unset RAY_ADDRESS; ray down -y {file}")
    wait_until((cloud_node / "powered-off").exists)
    wait_until(lambda: not running("raylet"), 120)
    assert call("runs", "big").json["status"] == "finished"


@pytest.mark.slow
def test_from_ray_up_to_ray_down(tmp_path, doodles_csv):
    if not (Path("/usr/sbin/sshd").exists() and shutil.which("rsync")):
        pytest.skip("needs sshd and rsync")
    uv_cache = subprocess.check_output([uv.find_uv_bin(), "cache", "dir"], text=True).strip()
    run_apart(follow_the_manual, tmp_path, doodles_csv, uv_cache)
