"""Several Ray nodes on this machine. Each line of input is an order, and gets a line in reply.

add [JSON]   a node with one CPU, or with these options; `env` adds to its environment
kill ID
state        the free and the total resources, and the pending requests

All nodes fork their workers from one server, which spares each the import of TensorFlow. Workers
that start in Ray's usual way are in test_ray_up.py and test_autoscaler.py.
"""

import json
import os
import sys
from unittest.mock import patch

import psutil
import ray
from ray.cluster_utils import Cluster

from app.cluster import local, ray_compat
from tests.processes import kill_tree


def state(address):
    ray.init(address, ignore_reinit_error=True, log_to_driver=False)
    groups = ray.util.placement_group_table().values()
    pending = [list(group["bundles"].values()) for group in groups if group["state"] == "PENDING"]
    return {"free": ray.available_resources(), "all": ray.cluster_resources(), "pending": pending}


def main(folder):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    small, nodes = {"object_store_memory": 100_000_000, "temp_dir": folder}, {}
    # The address would go to a file that every Ray on the machine reads.
    with local.warm_workers(), ray_compat.services(), patch("ray._private.utils.write_ray_address"):
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, **small})
        print(cluster.address, file=replies)
        for line in sys.stdin:
            order, _, name = line.strip().partition(" ")
            if order == "add":
                options = {"num_cpus": 1, **small} | json.loads(name or "{}")
                # Nodes that shared a folder for a job's code would delete it under each other.
                options["runtime_env_dir_name"] = f"node-{len(nodes)}/runtime_resources"
                with patch.dict(os.environ, options.pop("env", {})):
                    node = cluster.add_node(**options)
                name = node.node_id
                nodes[name] = psutil.Process(node.all_processes["raylet"][0].process.pid)
            elif order == "state":
                name = json.dumps(state(cluster.address))
            else:
                kill_tree(nodes[name])
            print(name, file=replies)


if __name__ == "__main__":
    main(sys.argv[1])
