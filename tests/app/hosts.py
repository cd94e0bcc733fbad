"""Bare machines on a network of their own, for use within `run_apart`.

Each has sshd and a shell, and neither Python, pip nor uv. In place of the internet, uv gets its
own cache, which `make dev` has filled, and an archive of this Python.
"""

import json
import os
import platform
import socket
import subprocess
import sys
import sysconfig
import tarfile
from contextlib import suppress
from pathlib import Path

from tests.app.namespaces import shell
from tests.helpers import wait_until, write

CLIENT = "10.9.0.1"
MINOR = f"python{sys.version_info.major}.{sys.version_info.minor}"
PYTHONS = "UV_PYTHON_DOWNLOADS_JSON_URL"
VENVS = ("venv", ".sketchray-node/venv")  # where the cluster files install, below a home folder


class Network:
    def __init__(self, folder, uv_cache):
        self.folder = folder
        self.key = folder / "key"
        shell(f"""
            mount -t tmpfs none /run
            ip link add lan up type bridge; ip address add {CLIENT}/24 dev lan
            ssh-keygen -q -t ed25519 -N '' -f {self.key}
        """)
        # CUDA's libraries take gigabytes, and no test could load them.
        no_cuda = "tensorflow\nnvidia-cudnn-cu12; os_name == ''\nnvidia-nccl-cu12; os_name == ''\n"
        # `cluster init` chooses the nodes' Python from the same list.
        os.environ[PYTHONS] = str(_offer_this_python(folder))
        self._variables = {
            "UV_CACHE_DIR": uv_cache,
            "UV_OVERRIDE": write(folder / "no-cuda.txt", no_cuda),
            PYTHONS: os.environ[PYTHONS],
            "PYTHONPYCACHEPREFIX": folder / "bytecode",
            "SKETCHRAY_CACHE": os.environ["SKETCHRAY_CACHE"],
            "RAY_gcs_rpc_server_reconnect_timeout_s": 10,  # Workers would outlive their head by 60.
        }
        _lend_bytecode(folder / "bytecode/libraries")

    def boot(self, name, address):
        """Start a machine with its own processes, home and Ray folder. Return its home."""
        home = self.folder / name
        # Offline, uv wouldn't even take Python from the archive. That comes before the venv.
        offline = (f"test -d ~/{venv} && export UV_OFFLINE=1\n" for venv in VENVS)
        write(home / ".bashrc", "".join(offline))
        for venv in VENVS:
            libraries = home / venv / "lib" / MINOR / "site-packages"
            bytecode = self.folder / "bytecode" / libraries.relative_to("/")
            bytecode.parent.mkdir(parents=True)
            bytecode.symlink_to(self.folder / "bytecode/libraries")
        write(home / "passwd", Path("/etc/passwd").read_text().replace(":/root:", f":{home}:"))
        # The spot watcher's question must go nowhere.
        write(home / "hosts", f"127.0.0.1 localhost metadata.google.internal\n{address} {name}\n")
        variables = " ".join(f"{key}={value}" for key, value in self._variables.items())
        write(
            home / "sshd_config",
            f"HostKey {self.key}\nAuthorizedKeysFile {self.key}.pub\nStrictModes no\n"
            f"PidFile none\nUsePAM yes\nSetEnv {variables}\n",
        )
        boot = f"""
            hostname {name}; mkdir -p /run/sshd
            mount --bind {home}/passwd /etc/passwd; mount --bind {home}/hosts /etc/hosts
            mount -t tmpfs none /tmp/ray; mount -t tmpfs none {sys.prefix}
            for tool in /usr/{{,local/}}bin/{{python3*,pip*,uv}}; do
                test -e $tool && mount --bind /dev/null $tool
            done
            /usr/sbin/sshd -D -f {home}/sshd_config; true
        """
        shell(f"""
            ip netns add {name}
            ip link add {name} master lan up type veth peer name eth0 netns {name}
            ip -n {name} address add {address}/24 dev eth0
            ip -n {name} link set eth0 up; ip -n {name} link set lo up
            ip -n {name} route add default via {CLIENT}
            ip netns exec {name} unshare --pid --uts --fork --mount-proc bash -c '{boot}' &
        """)
        wait_until(lambda: is_open(address, 22))
        return home

    def run(self, address, command):
        """Run a command of a cluster file as Ray does, in a login shell that reads ~/.bashrc."""
        script = f"source ~/.bashrc; ({command})"
        ssh = [
            "ssh",
            "-i",
            self.key,
            "-oStrictHostKeyChecking=no",
            "-oUserKnownHostsFile=/dev/null",
        ]
        words = [*ssh, "-q", address, 'bash --login -c "$(cat)"']
        return subprocess.run(words, input=script, text=True).returncode


def is_open(address, port):
    with suppress(OSError), socket.create_connection((address, port), 1):
        return True
    return False


def _offer_this_python(folder):
    """Return a list of downloads for uv, which has an archive of this Python alone."""
    base = Path(sys.base_prefix)
    unused = {"__pycache__", "site-packages", "test", "idlelib", "ensurepip"}

    def leads_outside(member):  # Debian's Python has such links, and uv refuses them.
        return member.issym() and "/" in member.linkname

    def wanted(member):
        is_unused = Path(member.name).name in unused or member.name.endswith(".a")
        return None if is_unused or leads_outside(member) else member

    with tarfile.open(folder / "python.tar.gz", "w:gz", compresslevel=0) as archive:
        for part in (base / "bin" / MINOR, base / "lib" / MINOR, *base.glob("lib/libpython3*.so*")):
            archive.add(part, Path("python", part.relative_to(base)), filter=wanted)
    download = {
        "name": "cpython",
        "arch": {"family": platform.machine(), "variant": None},
        "os": "linux",
        "libc": "gnu",
        **dict(zip(("major", "minor", "patch"), sys.version_info, strict=False)),
        "prerelease": "",
        "url": (folder / "python.tar.gz").as_uri(),
        "sha256": None,
        "variant": None,
    }
    return write(folder / "pythons.json", json.dumps({"this": download}))


def _lend_bytecode(target):
    """Each machine would take a minute to compile what this environment has compiled already."""
    libraries = Path(sysconfig.get_path("purelib"))
    target.mkdir(parents=True)
    for cache in libraries.rglob("__pycache__"):
        folder = target / cache.parent.relative_to(libraries)
        folder.mkdir(parents=True, exist_ok=True)
        for file in cache.iterdir():
            with suppress(OSError):  # It is on another disk, so it is compiled anew.
                (folder / file.name).hardlink_to(file)
