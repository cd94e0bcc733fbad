"""Checks that run on nodes and workers."""

import os
import socket
import time
import uuid
from collections.abc import Sequence
from typing import Any

from trainers.config import Resources
from trainers.errors import SketchrayError
from trainers.gpus import NoGpus, list_gpus
from trainers.runs.records import Plan
from trainers.storage import Location

FLOATS, ROUNDS = 4 << 20, 10


def describe_node() -> dict[str, Any]:
    node = {"host": socket.gethostname(), "cpus": os.cpu_count()}
    try:
        return node | {"gpus": list_gpus(), "reason": None}
    except NoGpus as reason:
        return node | {"gpus": [], "reason": str(reason)}


def try_storage(folder: Location) -> str | None:
    """What is wrong, if anything. The driver has put a file named `driver` in the folder."""
    try:
        if not (folder / "driver").exists():
            return f"doesn't share {folder.parent}: use a bucket, or a folder that all nodes mount"
        (folder / uuid.uuid4().hex).create(b"")
    except SketchrayError as error:
        return f"can't write: {error}"
    return None


def unseen(locations: Sequence[Location]) -> list[Location]:
    try:
        return [location for location in locations if not location.exists()]
    except SketchrayError:
        return list(locations)


def try_all_reduce(resources: Resources, plan: Plan) -> dict[str, Any]:
    import numpy as np
    import tensorflow as tf

    from trainers.training.devices import choose_communication, join_replicas
    from trainers.training.replicas import all_reduce

    replicas = join_replicas(resources, plan.cpus_per_worker, plan.gpus_per_worker)
    cards = len(tf.config.get_visible_devices("GPU"))
    make = tf.function(lambda value: replicas.strategy.run(tf.fill, ([FLOATS], value)))
    reduce = tf.function(lambda values: replicas.strategy.run(all_reduce, (values,)))
    values = make(replicas.spread([tf.constant(replica + 1.0) for replica in replicas.local]))
    sums = replicas.gather(reduce(values))
    wrong = sum(np.any(s.numpy() != replicas.count * (replicas.count + 1) / 2) for s in sums)

    started = time.perf_counter()
    for _ in range(ROUNDS):
        replicas.gather(reduce(values))[0][0].numpy()
    seconds = time.perf_counter() - started
    all_wrong, all_cards = replicas.sum(np.array([wrong, cards]))
    return {
        "right": not all_wrong,
        "gpus": int(all_cards),
        "replicas": replicas.count,
        "kind": choose_communication(resources, cards, plan.gpus_per_worker),
        "megabytes_per_s": 4 * FLOATS * ROUNDS / seconds / 1e6,
    }
