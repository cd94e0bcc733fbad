"""Warm workers for a cluster on this machine: each is a fork of one that has imported TensorFlow.

So the import runs once, while Ray starts, and no later run, trial or restart pays it. The server
only imports. It holds no GPU, and none of Sketchray's code, which each job brings along.

Run with a socket's descriptor, this file is the server. Ray runs it in place of its own
setup_worker.py, and it then stands in for the fork until that ends. It uses the standard library
alone, to start at once.
"""

import gc
import importlib
import json
import os
import re
import runpy
import select
import signal
import socket
import sys
import threading
from pathlib import Path

VARIABLE = "SKETCHRAY_FORK_SERVER"  # the socket's path
MODULES = ("ray.train", "numba", "pydantic", "tensorflow", "keras", "ray.train.tensorflow")
_CONTEXT, _LANGUAGE = "--serialized-runtime-env-context=", "--language="


def serve(listener: socket.socket) -> None:
    """Until standard input closes."""
    gc.disable()
    for module in MODULES:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as stand_in:
            if not os.fork():
                listener.close()
                _become_a_worker(stand_in)
                return
    os._exit(0)


def _become_a_worker(stand_in: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for target, fd in enumerate(socket.recv_fds(stand_in, 1, 3)[1]):
        os.dup2(fd, target)
        os.close(fd)
    sys.argv, environment, folder = json.loads(stand_in.makefile().readline())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    first = [str(Path(sys.argv[0]).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    sys.path[:] = dict.fromkeys([*filter(None, first), *sys.path])
    sys.modules["numpy"].random.seed()
    _have_ray_read_the_environment_again()

    def end_with_the_stand_in() -> None:
        stand_in.recv(1)
        os._exit(1)

    threading.Thread(target=end_with_the_stand_in, daemon=True).start()
    runpy.run_path(sys.argv[0], run_name="__main__")


def _have_ray_read_the_environment_again() -> None:
    """It has read the server's. With those cards, a worker would get another's GPU."""
    core = sys.modules["ray"]
    core._config.initialize("")
    cards = core._private.utils.get_visible_accelerator_ids()
    core._private.worker.global_worker.original_visible_accelerator_ids = cards


def stand_in_for_a_worker(words: list[str]) -> None:
    """What a fork can't be, such as a worker in another Python, Ray starts in its usual way."""
    given = (word.removeprefix(_CONTEXT) for word in words if word.startswith(_CONTEXT))
    context = json.loads(next(given, "{}"))
    prefix = context.get("command_prefix") or ["cd", ".", "&&"]
    is_plain = prefix[::2] == ["cd", "&&"] and context.get("py_executable") in (
        None,
        sys.executable,
    )
    server = socket.socket(socket.AF_UNIX)
    if not is_plain or server.connect_ex(os.environ.get(VARIABLE, "/")):
        usual = str(Path(words[0]).with_name("setup_worker.py"))
        os.execv(sys.executable, [sys.executable, usual, *words])
    for name, value in (context.get("env_vars") or {}).items():
        os.environ[name] = re.sub(r"\$\{[A-Z0-9_]+\}", "", os.path.expandvars(value))
    argv = [word for word in words if not word.startswith((_CONTEXT, _LANGUAGE))]
    socket.send_fds(server, [b"!"], [0, 1, 2])
    server.sendall(
        json.dumps([argv, dict(os.environ), str(Path(prefix[1]).absolute())]).encode() + b"\n"
    )
    server.recv(1)


if __name__ == "__main__":
    if sys.argv[1].isdigit():
        serve(socket.socket(fileno=int(sys.argv[1])))
    else:
        stand_in_for_a_worker(sys.argv[1:])
