"""Compile the step with XLA where that works, and say so where it doesn't."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from trainers.config import Config
from trainers.training.faults import in_brief
from trainers.training.replicas import Replicas
from trainers.training.step import Step


def compile_step(step: Step, replicas: Replicas, config: Config, part: Sequence[Any]) -> str | None:
    """Returns a note for the user if it had to fall back. All ranks must meet here.

    The all-reduce stays outside, since XLA can't compile TensorFlow's collectives across workers.
    """
    on_gpu = bool(tf.config.get_visible_devices("GPU"))
    if not (on_gpu if config.xla == "auto" else config.xla):
        return None
    if config.resources.placement == "model":
        return "XLA is off, since it compiles for one device and this model places itself."
    step.update = tf.function(step.update, jit_compile=True, autograph=False)
    compiled = tf.function(step.backward, jit_compile=True, autograph=False, reduce_retracing=True)
    why_not = _obstacle(step, replicas, compiled, part)
    if replicas.sum(np.array([why_not is not None]))[0]:
        return f"XLA can't compile this model, so it runs without: {why_not or 'a worker failed.'}"
    step.backward = compiled
    return None


def _obstacle(step: Step, replicas: Replicas, compiled: Any, part: Sequence[Any]) -> str | None:
    """Try it apart from any all-reduce, which a failure would break for good."""
    if unfit := [layer.name for layer in step.model.layers if not layer.supports_jit]:
        return f"Keras says so of the layer {unfit[0]}."
    try:
        with step.on_trial():
            results = replicas.function(
                lambda part: compiled(replicas.here(), *part, tf.constant(1.0))
            )(part)
            for figures, *_ in replicas.gather(results):
                figures.numpy()
    except tf.errors.ResourceExhaustedError:
        raise
    except (tf.errors.OpError, RuntimeError) as error:
        return in_brief(error)
    return None
