"""Drain this node when the cloud gives notice of taking it back. Ray doesn't watch for that.

Each spot worker runs this beside Ray:  python -m app.cloud.spot gcp|aws HEAD:PORT
"""

import argparse
import time
from contextlib import suppress

import requests

from ..cluster import ray_compat

METADATA = {"gcp": "http://metadata.google.internal", "aws": "http://169.254.169.254"}
NOTICE_SECONDS = {"gcp": 30, "aws": 120}


def has_notice(cloud: str, server: str) -> bool:
    with suppress(requests.RequestException), requests.Session() as session:
        session.trust_env = False  # No proxy reaches the metadata server.
        if cloud == "gcp":
            url = f"{server}/computeMetadata/v1/instance/preempted"
            return session.get(url, headers={"Metadata-Flavor": "Google"}, timeout=2).text == "TRUE"
        life = {"X-aws-ec2-metadata-token-ttl-seconds": "60"}
        token = session.put(f"{server}/latest/api/token", headers=life, timeout=2).text
        url = f"{server}/latest/meta-data/spot/instance-action"
        return session.get(url, headers={"X-aws-ec2-metadata-token": token}, timeout=2).ok
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cloud", choices=METADATA)
    parser.add_argument("address", help="the head's HOST:PORT")
    parser.add_argument("--notice", type=int, help="in seconds, if the node asked for a longer one")
    parser.add_argument("--server", help="in place of the cloud's metadata server")
    parser.add_argument("--node-id", help="in place of this machine's node")
    given = parser.parse_args()

    import ray

    drain = ray_compat.node_drainer()
    if not (node := given.node_id):  # Found now, since every second counts later.
        with ray.init(given.address, log_to_driver=False):
            node = ray.get_runtime_context().get_node_id()
    while not has_notice(given.cloud, given.server or METADATA[given.cloud]):
        time.sleep(1)
    drain(given.address, node, "spot notice", given.notice or NOTICE_SECONDS[given.cloud])


if __name__ == "__main__":
    main()
