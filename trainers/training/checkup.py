"""What `doctor` has its workers do: an all-reduce, and real steps of a small model."""

import numpy as np
import tensorflow as tf

from trainers.config import Config, Resources
from trainers.models.factory import ModelFactory
from trainers.probes import Findings
from trainers.runs.records import Plan
from trainers.strokes.settings import Encoding
from trainers.training.classifier import Classifier
from trainers.training.devices import choose_communication, join_replicas, newer_than_the_build
from trainers.training.faults import explained
from trainers.training.replicas import Replicas, all_reduce
from trainers.training.sync_choice import time_all_reduce
from trainers.training.xla import compile_step

FLOATS, DRAWINGS, CLASSES, STEPS = 4 << 20, 32, 8, 10


def check_up(resources: Resources, plan: Plan) -> Findings:
    with explained(DRAWINGS, has_stepped=lambda: False):
        replicas = join_replicas(resources, plan.cpus_per_worker, plan.gpus_per_worker)
        cards = len(tf.config.get_visible_devices("GPU"))
        wrong, all_cards = replicas.sum(np.array([_wrong_sums(replicas), cards]))
        speed = 4 * FLOATS / time_all_reduce(replicas, FLOATS) / 1e6
        precision, learns, note = try_steps(replicas, resources)
    return Findings(
        gpus=int(all_cards),
        replicas=replicas.count,
        communication=choose_communication(resources, cards, plan.gpus_per_worker),
        sums_are_right=not wrong,
        megabytes_per_s=speed,
        precision=precision,
        learns=learns,
        notes=[each for each in (newer_than_the_build(), note) if each],
    )


def try_steps(replicas: Replicas, resources: Resources) -> tuple[str, bool, str | None]:
    """Convolutions, BatchNorm and AdamW on one batch of noise, whose loss must fall.

    Returns the precision that `auto` chose, whether it fell, and any note about XLA.
    """
    config = Config(encoding=Encoding(size=16), precision="auto", resources=resources)
    step = Classifier(replicas, ModelFactory(config, CLASSES, code=None)).step
    rng = np.random.default_rng(0)
    arrays = (
        rng.integers(0, 256, (DRAWINGS, *config.encoding.shape), np.uint8),
        rng.integers(0, CLASSES, DRAWINGS, np.int32),
        np.full(DRAWINGS, 1 / (DRAWINGS * replicas.count), np.float32),
        np.zeros(2, np.int64),
    )
    part = [replicas.spread([tf.constant(array)] * len(replicas.local)) for array in arrays]
    note, losses = compile_step(step, replicas, config, part), []
    for _ in range(STEPS):
        step.apply(gradients := step.gradients([part], loss_scale=1.0, bits=32), 0.002)
        losses.append(gradients.loss)
    return step.precision, losses[-1] < losses[0] / 2, note


def _wrong_sums(replicas: Replicas) -> int:
    """In both of the types that training sends."""
    numbers = replicas.spread([tf.constant(replica % 2 + 1.0) for replica in replicas.local])
    sums = replicas.function(
        lambda n: [all_reduce(tf.fill([FLOATS], n), bits) for bits in (32, 16)]
    )
    right = replicas.count + replicas.count // 2
    return sum(
        bool(np.any(each.numpy() != right))
        for own in replicas.gather(sums(numbers))
        for each in own
    )
