"""Several Ray nodes on this machine. Each line of input is `add`, `drain ID` or `kill ID`."""

import os
import subprocess
import sys

import psutil
from ray.cluster_utils import Cluster

from app.private_ray import only_what_we_need


def main(folder):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    small, nodes = {"object_store_memory": 100_000_000, "temp_dir": folder}, {}
    with only_what_we_need():
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, **small})
        print(cluster.address, file=replies)
        for line in sys.stdin:
            order, _, name = line.strip().partition(" ")
            if order == "add":
                node = cluster.add_node(num_cpus=1, **small)
                name = node.node_id
                nodes[name] = psutil.Process(node.all_processes["raylet"][0].process.pid)
            elif order == "drain":
                notice = ["--reason", "DRAIN_NODE_REASON_PREEMPTION", "--reason-message", "spot"]
                drain = ["drain-node", "--address", cluster.address, "--node-id", name, *notice]
                subprocess.run([sys.executable, "-m", "ray.scripts.scripts", *drain], check=True)
            else:
                for process in [nodes[name], *nodes[name].children(recursive=True)]:
                    process.kill()
            print(name, file=replies)


if __name__ == "__main__":
    main(sys.argv[1])
