"""`profile`'s forecast for two workers against a real run, over a slow link with a delay.

    unshare -rn sh -c 'ip link set lo up && python -m benchmarks.delayed_link [MBIT] [MS]'

The delay is each way. Not every kernel has netem, so loopback's packets go through a TUN device,
and this process holds each one back.
"""

import fcntl
import os
import queue
import socket
import struct
import subprocess
import sys
import threading
import time

from benchmarks.common import prepare_real, result_of, scratch

SECONDS = 30
BATCH_SIZE = 1024
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000  # from linux/if_tun.h
# The workers listen only on the device that is named lo, so the slow one takes that name.
DETOUR = """
ip link set lo down
ip link set lo name direct
ip link set slow name lo
ip link set direct up
ip link set lo mtu 60000 up
echo 1 > /proc/sys/net/ipv4/conf/lo/route_localnet
echo 1 > /proc/sys/net/ipv4/conf/lo/accept_local
ip route add 127.0.0.0/8 dev lo src 127.0.0.1 table 100
ip rule add pref 20 lookup local
ip rule add pref 10 iif direct ipproto tcp lookup 100
ip rule del pref 0
"""


def slow_down_loopback(mbit: float, delay: float) -> None:
    """Both directions share one queue, so it gets twice the rate. `delay` is in seconds."""
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"slow", IFF_TUN | IFF_NO_PI))
    subprocess.run(["sh", "-ec", DETOUR], check=True)
    under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def take() -> None:
        sent_at = 0.0
        while packet := os.read(device, 1 << 16):
            sent_at = max(sent_at, time.monotonic()) + 8 * len(packet) / (2e6 * mbit)
            under_way.put((sent_at + delay, packet))

    def deliver() -> None:
        while True:
            due, packet = under_way.get()
            time.sleep(max(0, due - time.monotonic()))
            os.write(device, packet)

    for work in (take, deliver):
        threading.Thread(target=work, daemon=True).start()


def round_trip_seconds() -> float:
    with socket.create_server(("127.0.0.1", 0)) as server:
        started = time.perf_counter()
        socket.create_connection(server.getsockname()).close()
        return time.perf_counter() - started


def main(mbit: float = 100, milliseconds: float = 5) -> None:
    if len(socket.if_nameindex()) > 1:
        sys.exit(__doc__)
    slow_down_loopback(mbit, milliseconds / 1000)
    print(f"A round trip takes {1000 * round_trip_seconds():.1f} ms.", flush=True)
    with scratch() as folder:
        data = prepare_real(folder / "dataset")
        common = (data, "--recipe", "quick", "--cpus-per-worker", 1, "--storage", folder)
        profile = result_of("profile", *common, "--worker-counts", 2, "--batch-sizes", BATCH_SIZE)
        for setup in profile["setups"]:
            flags = ("--workers", 2, "--batch-size", BATCH_SIZE, "--set", f"sync={setup['sync']}")
            run = result_of("train", *common, *flags, "--minutes", SECONDS / 60)
            forecast, real = setup["samples_per_s"], run["samples_per_s"]
            print(
                f"sync={setup['sync']}: {forecast:,.0f}/s forecast, {real:,.0f}/s real", flush=True
            )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
