"""The step and the encoder in one plain process, with no Ray and no run folder.

    python -m benchmarks.bare DATASET SECONDS [KEY=VALUE]...

It prints drawings a second. The keys change the recipe `quick`.
"""

import itertools
import sys
import time

import numpy as np

from app.config.build import build_config, parse_assignments, read_recipe
from trainers.data import Batches
from trainers.models.factory import ModelFactory
from trainers.prefetch import prefetched
from trainers.training.classifier import Classifier
from trainers.training.devices import join_replicas
from trainers.training.strokes_task import Feed


def main() -> None:
    dataset, seconds, *assignments = sys.argv[1:]
    config = build_config(read_recipe("quick"), parse_assignments(assignments))
    replicas = join_replicas(config.resources, config.resources.cpus_per_worker or 1, gpus=0)
    batches = Batches(
        dataset, config.encoding, None, config.batch_size, augment=config.augment, dtype=np.uint8
    )
    classifier = Classifier(replicas, ModelFactory(config, len(batches.classes), code=None))
    step, feed = classifier.step, Feed(replicas, batches, config.batch_size, classifier)
    started, drawn = 0.0, 0
    for parts, count in prefetched(feed.slice, itertools.count(), 1):
        step.apply(step.gradients(parts, 1.0, bits=None), 0.001)
        started, drawn = started or time.perf_counter(), drawn + count * bool(started)
        if time.perf_counter() - started > float(seconds):
            break
    print(drawn / (time.perf_counter() - started))


if __name__ == "__main__":
    main()
