"""One worker's part in an attempt, and which of its errors are worth a restart."""

import json
import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import tensorflow as tf

from trainers.config import Config
from trainers.errors import RunFailed, SketchrayError
from trainers.models.factory import SCRATCH
from trainers.runs.records import Plan
from trainers.runs.run import Attempt
from trainers.training.devices import join_replicas
from trainers.training.loop import Loop
from trainers.training.reporter import Reporter

# What TensorFlow raises when another worker or a device has gone. A restart may help.
_TRANSIENT = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.InternalError,
    tf.errors.UnavailableError,
)


def work(attempt: Attempt, node: str = "") -> None:
    """Raises RunFailed for whatever would only fail again."""
    with _reporting(attempt, node) as (reporter, config, plan):
        replicas = join_replicas(config.resources, plan.cpus_per_worker, plan.gpus_per_worker)
        Loop(replicas, reporter, config, plan).train()


def rehearse(attempts: Sequence[Attempt]) -> None:
    """Time the steps of several runs, one after another, for the price of one start."""
    replicas = None
    for attempt in attempts:
        with _reporting(attempt) as (reporter, config, plan):
            replicas = replicas or join_replicas(
                config.resources, plan.cpus_per_worker, plan.gpus_per_worker
            )
            Loop(replicas, reporter, config, plan).rehearse()


@contextmanager
def _reporting(attempt: Attempt, node: str = "") -> Iterator[tuple[Reporter, Config, Plan]]:
    rank = json.loads(os.environ.get("TF_CONFIG", "{}")).get("task", {}).get("index", 0)
    claim, plan = attempt.claim(), attempt.plan()
    if not (claim and plan):
        raise RunFailed(f"A worker can't read {attempt.folder}. Check that all nodes share it.")
    config = claim.config
    with Reporter(attempt, rank, node) as reporter, explained(config.batch_size, plan):
        yield reporter, config, plan


@contextmanager
def explained(batch_size: int, plan: Plan) -> Iterator[None]:
    try:
        yield
    except (RunFailed, *_TRANSIENT):
        raise
    except SketchrayError as error:
        raise RunFailed(str(error)) from None
    except (tf.errors.ResourceExhaustedError, MemoryError):
        traceback.print_exc()
        size = min(plan.micro_batch_size, batch_size)
        raise RunFailed(
            f"A worker ran out of memory with {size} drawings at a time. Try --batch-size "
            f"{max(1, batch_size // 2)}, or keep the batch and add up its gradients in parts with "
            f"--set micro_batch_size={max(1, size // 2)}."
        ) from None
    except Exception as error:
        if "collective ops is aborted" in str(error).lower():
            raise
        traceback.print_exc()
        raise RunFailed(_one_line(error)) from None


def _one_line(error: Exception) -> str:
    """The error, and the last line of the user's own code that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if f"sketchray-{SCRATCH}-" in frame.filename]
    place = f" in {own[-1].filename.rpartition('/')[2]}, line {own[-1].lineno}" if own else ""
    text = " ".join(str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split())
    return f"{type(error).__name__}{place}: {text[:600]}"
