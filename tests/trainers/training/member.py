"""A long-lived TensorFlow process. It calls the function that each line of its input names."""

import functools
import json
import os
import resource
import sys
import traceback
from contextlib import ExitStack
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf

from tests.trainers.training.user_models import loopback_bytes
from trainers.config import Resources
from trainers.data import Batches
from trainers.errors import RunFailed
from trainers.models.factory import ModelFactory
from trainers.runs.run import Attempt, Run
from trainers.storage import Location, retries
from trainers.training.classifier import Classifier
from trainers.training.devices import join_replicas
from trainers.training.loop import Loop
from trainers.training.objective import CrossEntropy
from trainers.training.replicas import Replicas
from trainers.training.step import Step
from trainers.training.strokes_task import Feed
from trainers.training.worker import reporting


@functools.cache
def mirrored():
    """Only one: a second would use the same keys for its collectives."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def train(
    replicas, folder, number, layout=None, pause_after=None, disk_full_after=None, die_after=None
):
    """Run the real loop, and note what passes through the step."""
    attempt = Attempt(Run(Location(folder)), number)
    if layout == "replicas":
        replicas = Replicas(mirrored())
    elif layout == "placed":
        replicas = Replicas(tf.distribute.get_strategy())
    seen, sizes, gradients = [], set(), Step.gradients
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def spy(step, parts, *rest, **options):
        is_ours = isinstance(step.objective, CrossEntropy)
        local = [[replicas.gather(value) for value in part[1:3]] for part in parts if is_ours]
        pairs = [pair for labels, weights in local for pair in zip(labels, weights, strict=True)]
        seen.append([int(label) for labels, weights in pairs for label in labels[weights > 0]])
        sizes.update(len(labels) for labels, _ in pairs)
        if len(seen) + 1 == pause_after:
            attempt.request_pause()
            reporter.requested_ending = "paused"
        if len(seen) == die_after:
            reporter.wait_for_checkpoint()
            raise RunFailed("killed")
        if len(seen) == disk_full_after:
            reporter.wait_for_checkpoint()
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
        return gradients(step, parts, *rest, **options)

    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
        stack.enter_context(patch.multiple(retries, TRIES=3, FIRST_PAUSE=0.01))
        reporter, config, plan = stack.enter_context(reporting(attempt, replicas.rank))
        loop = Loop(replicas, reporter, config, plan)
        stack.enter_context(patch.object(Step, "gradients", spy))
        result = loop.train()
    return result.model_dump() | {
        "weights": flat(loop.step.model),
        "devices": [v.value.device[-5:] for v in loop.step.model.weights]
        if layout == "placed"
        else [],
        "metrics": reporter.report.metrics,
        "loss_scale": loop.position.loss_scale,
        "dtypes": [layer.compute_dtype for layer in loop.step.model.layers[1:]],
        "seen": seen,
        "compiled": [
            hasattr(f, "get_concrete_function") for f in (loop.step.backward, loop.step.update)
        ],
        "seconds": reporter.report.seconds,
        "notes": reporter.report.notes,
        "sizes": sorted(sizes),
    }


def overlap(replicas, folder):
    run = Run(Location(folder))
    config = run.record.config
    batches = Batches(run.dataset.uri, config.encoding, None, config.batch_size, dtype=np.uint8)
    classifier = Classifier(replicas, ModelFactory(config, len(batches.classes), run.code))
    step, (parts, _) = (
        classifier.step,
        Feed(replicas, batches, config.batch_size, classifier).slice(0),
    )
    for _ in range(2):  # The first traces.
        replicas.table([0])
        before, gradients = loopback_bytes(), step.gradients(parts, 1.0, bits=32)
    return {
        "sent_before_the_end": int(os.environ["LOOPBACK_BYTES"]) - before,
        "waited": gradients.waited,
    }


def flat(model):
    return np.concatenate([weights.ravel() for weights in model.get_weights()]).tolist()


def plain_keras_sgd(replicas, folder):
    """The same training by Keras's own step, with none of ours."""
    run = Run(Location(folder))
    config, settings = run.record.config, run.record.config.optimizer
    batches = Batches(
        run.record.dataset, config.encoding, None, config.batch_size, augment=config.augment
    )
    model = ModelFactory(config, len(batches.classes), run.code).build()
    first = flat(model)
    model.compile(
        keras.optimizers.SGD(
            settings.learning_rate, settings.momentum, global_clipnorm=settings.clip_norm
        ),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    for step in range(config.budget.steps):
        epoch, index = divmod(step, len(batches))
        model.train_on_batch(*batches.at_epoch(epoch)[index])
    return {"first": first, "weights": flat(model)}


def plain_keras_validation(replicas, folder):
    run = Run(Location(folder))
    model = keras.saving.load_model((run.folder / "model/model.keras").path)
    images, labels = Batches(run.record.dataset, run.record.config.encoding, split="validation")[0]
    logits = model(images)
    top = [
        float(np.mean(keras.metrics.sparse_top_k_categorical_accuracy(labels, logits, k)))
        for k in (1, 2, 3)
    ]
    return {
        "loss": float(keras.losses.SparseCategoricalCrossentropy(from_logits=True)(labels, logits)),
        "top1": top[0],
        "top3": top[2],
        "map3": top[0] + (top[1] - top[0]) / 2 + (top[2] - top[1]) / 3,
    }


def fit_mirrored(replicas, dataset):
    """The example in docs/own-code.md."""
    batches = Batches(dataset, encoding="directions", batch_size=32)
    with mirrored().scope():
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Flatten(), keras.layers.Dense(len(batches.classes))]
        model = keras.Sequential([keras.Input(batches.encoding.shape), *layers])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(0.01), loss, metrics=["accuracy"])
    data = batches.as_keras()
    first = data[0][1].tolist()
    held_out = batches.as_keras(split="validation")
    history = model.fit(data, validation_data=held_out, epochs=3, verbose=0).history
    return {"accuracy": history["val_accuracy"][-1], "reshuffled": data[0][1].tolist() != first}


def save_keras_file(replicas, path, shape, classes):
    layers = [keras.layers.Flatten(), keras.layers.Dense(8, "relu"), keras.layers.Dense(classes)]
    model = keras.Sequential([keras.Input(shape), *layers])
    model.save(path)
    return flat(model)


def main():
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    if "TF_CONFIG" not in os.environ:
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
    replicas = join_replicas(Resources(), cpus=1, gpus=0)
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            reply = globals()[name](replicas, **arguments)
        except RunFailed as error:
            reply = {"failed": str(error)}
        except Exception:
            reply = {"crashed": traceback.format_exc()}
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main()
