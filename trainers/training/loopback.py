"""Keep TensorFlow's server off the network when the cluster is private.

Whatever address TF_CONFIG gives it, that server listens on every interface, and it runs graphs for
anyone who connects. There is no option to change this, so its socket is tied to the loopback
interface as soon as it appears. This needs Linux 5.7 or later.
"""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

log = logging.getLogger(__name__)


@contextmanager
def confined_to_loopback(address: str) -> Iterator[None]:
    """If `address` is on loopback, confine the server that the block opens on its port."""
    host, _, port = address.rpartition(":")
    done = threading.Event()

    def watch() -> None:  # The block waits for the other workers, with its port already open.
        while not _confine(int(port)) and not done.wait(0.01):
            pass
        _confine(int(port))

    watcher = threading.Thread(target=watch, daemon=True)
    if host.startswith("127.") or host in ("localhost", "[::1]"):
        watcher.start()
    try:
        yield
    finally:
        done.set()
        if watcher.ident:
            watcher.join()


def _confine(port: int) -> bool:
    """Whether there was a socket on `port`."""
    connections = psutil.Process().net_connections("tcp")
    listeners = [c for c in connections if c.status == psutil.CONN_LISTEN and c.laddr[1] == port]
    for listener in listeners:
        try:
            with socket.socket(fileno=os.dup(listener.fd)) as server:
                if not server.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
                    server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        except (OSError, AttributeError) as error:
            log.warning("TensorFlow's port %d stays open to the network: %s", port, error)
    return bool(listeners)
