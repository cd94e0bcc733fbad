"""docs/cloud.md from `ray up` to `ray down`, on two hosts with a real sshd each.

The file is the one that `cluster init` writes, with Ray's `local` provider in place of the cloud.
Its two commands that install packages are left out: the hosts use this environment.
"""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import requests
import yaml

from tests.app.namespaces import run_apart, shell
from tests.fake_gcs import serving_gcs
from tests.helpers import Command, call, wait_until, write
from tests.processes import running
from trainers.storage import Location

CLIENT, HOSTS = "10.9.0.1", {"head": "10.9.0.2", "worker": "10.9.0.3"}
PASSED = ("STORAGE_EMULATOR_HOST", "SKETCHRAY_CACHE", "RAY_USAGE_STATS_REPORT_URL", "PYTHONPATH")


def start_host(home, name, address):
    """With its own network, processes, home and Ray folder."""
    own = home / name
    write(own / "uv/bin/uv", "").chmod(0o755)
    write(own / ".bashrc", f"PATH={os.environ['PATH']}\n")
    (own / "venv").symlink_to(sys.prefix)
    write(own / "passwd", Path("/etc/passwd").read_text().replace(":/root:", f":{own}:"))
    # The spot watcher's question must go nowhere.
    write(own / "hosts", f"127.0.0.1 localhost metadata.google.internal\n{address} {name}\n")
    variables = " ".join(f"{key}={os.environ[key]}" for key in PASSED if key in os.environ)
    write(
        own / "sshd_config",
        f"HostKey {home}/key\nAuthorizedKeysFile {home}/key.pub\nStrictModes no\nPidFile none\n"
        f"UsePAM yes\nSetEnv {variables}\n",
    )
    boot = (
        f"hostname {name}; mount --bind {own}/passwd /etc/passwd; "
        f"mount --bind {own}/hosts /etc/hosts; mount -t tmpfs none /tmp/ray; mkdir -p /run/sshd; "
        f"/usr/sbin/sshd -D -f {own}/sshd_config; true"
    )
    shell(f"""
        ip netns add {name}
        ip link add {name} master lan up type veth peer name eth0 netns {name}
        ip -n {name} address add {address}/24 dev eth0
        ip -n {name} link set eth0 up; ip -n {name} link set lo up
        ip -n {name} route add default via {CLIENT}
        ip netns exec {name} unshare --pid --uts --fork --mount-proc bash -c '{boot}' &
    """)
    wait_until(lambda: is_open(address, 22))


def is_open(address, port):
    with suppress(OSError), socket.create_connection((address, port), 1):
        return True
    return False


def follow_the_manual(home, drawings):
    home = Path(home)
    shell(f"""
        mount -t tmpfs none /run
        ip link add lan up type bridge; ip address add {CLIENT}/24 dev lan
        ssh-keygen -q -t ed25519 -N '' -f ~/key
    """)
    with serving_gcs(CLIENT) as gcs:
        os.environ["STORAGE_EMULATOR_HOST"] = gcs.url
        for name, address in HOSTS.items():
            start_host(home, name, address)

        file, project = home / "cluster.yaml", ("--project", "doodles", "--bucket", "doodles")
        assert call("cluster", "init", "--cloud", "gcp", *project, "--out", file).status == 0
        config = yaml.safe_load(file.read_text())
        del config["available_node_types"], config["head_node_type"]
        config["provider"] = {"type": "local", "head_ip": HOSTS["head"]}
        config["provider"]["worker_ips"] = [HOSTS["worker"]]
        config["auth"] = {"ssh_user": "root", "ssh_private_key": str(home / "key")}
        config |= {"max_workers": 1, "head_setup_commands": [], "worker_setup_commands": []}
        file.write_text(yaml.safe_dump(config))

        shell("RAY_AUTH_MODE=token ray get-auth-token --generate >/dev/null")
        # With this provider, the second autoscaler doesn't find its own head, and starts no worker.
        shell(f"RAY_UP_enable_autoscaler_v2=0 ray up -y --no-config-cache {file}")
        tunnel = subprocess.Popen(
            ["ray", "dashboard", "--no-config-cache", file], stdin=subprocess.PIPE
        )
        wait_until(lambda: is_open("127.0.0.1", 8265) and len(running("raylet")) == 2, 120)
        assert not is_open(HOSTS["head"], 8265)
        assert requests.get("http://127.0.0.1:8265/api/jobs/").status_code == 401
        assert sorted(file.suffix for file in (home / "worker/sketchray").iterdir()) == [
            ".txt",
            ".whl",
        ]

        os.environ["RAY_ADDRESS"] = "http://127.0.0.1:8265"
        os.environ["SKETCHRAY_STORAGE"] = "gs://doodles/sketchray"
        (source := Location.of("gs://doodles/doodles.csv")).upload(Path(drawings))
        checks = Command("doctor", "--workers", 2).finish().json["checks"]
        assert {check["detail"].split()[0] for check in checks[:2]} == set(HOSTS)
        flags = ("--name", "big", "--recipe", "demo", "--steps", 30, "--workers", "1:4")
        summary = Command("train", source, *flags, "--cpus-per-worker", 2).finish().json
        assert {worker["host"] for worker in summary["per_worker"]} == set(HOSTS)
        shell("mkdir ~/mine; mount -t tmpfs none ~/mine")  # The hosts don't see this.
        Command("predict", "big", "--data", source, "--out", home / "mine/out.csv").finish()
        assert len((home / "mine/out.csv").read_text().splitlines()) == 641
        assert running("python", " app.cloud.spot")

        tunnel.kill()
        shell(f"unset RAY_ADDRESS; ray down -y {file}")
        wait_until(lambda: not running("raylet"), 120)
        assert call("runs", "big").json["status"] == "finished"


@pytest.mark.slow
@pytest.mark.alone
def test_from_ray_up_to_ray_down(tmp_path, doodles_csv):
    if not (Path("/usr/sbin/sshd").exists() and shutil.which("rsync")):
        pytest.skip("needs sshd and rsync")
    run_apart(follow_the_manual, tmp_path, doodles_csv)
