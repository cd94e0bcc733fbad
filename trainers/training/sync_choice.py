"""Time the link and the step, and choose how the workers keep their weights together."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

import tensorflow as tf

from trainers.config import Config
from trainers.runs.records import SyncChoice
from trainers.training.replicas import Replicas, all_reduce
from trainers.training.reporter import Reporter
from trainers.training.step import Step

# As shares of a step's arithmetic: the sending that `step` may have, much of which it hides in the
# backward pass, and the wait that local steps aim at.
HIDDEN, EXPOSED = 0.15, 0.06
MOST_LOCAL_STEPS = 64
# Between CPUs, a link this fast is `step` whatever the step's time. So a busy machine's noise
# can't change the choice, and with it the weights.
FAST_BYTES_PER_S, FAST_SECONDS = 60e6, 0.1
PROBE_VALUES = (1 << 19, 1 << 22)  # the fewest and the most
TIMINGS, ENOUGH_SECONDS = 5, 1.0


def choose_sync(
    replicas: Replicas, step: Step, config: Config, reporter: Reporter, parts: Sequence[Any]
) -> SyncChoice:
    """A run keeps the first choice that it made for several workers. All ranks must meet here."""
    if replicas.workers == 1:
        return SyncChoice(asked=_asked(config), sync="step", bits=32, reason="")
    run, values = reporter.attempt.run, step.buckets.values
    if (kept := run.sync_choice()) and kept.asked == _asked(config):
        return kept

    def sending() -> float:
        with reporter.meeting():
            return time_all_reduce(replicas, values)

    def arithmetic() -> float:
        def once() -> float:
            started = time.perf_counter()
            waited = step.gradients(parts, 1.0, bits=32).waited
            return time.perf_counter() - started - waited

        with step.on_trial():
            return _shortest(replicas, once)

    on_gpu = replicas.table([bool(tf.config.get_visible_devices("GPU"))]).any()
    choice = decide(config, 4 * values, sending, arithmetic, bool(on_gpu))
    if replicas.is_chief:
        run.save_sync_choice(choice)
    return choice


def decide(
    config: Config,
    size: int,
    sending: Callable[[], float],
    arithmetic: Callable[[], float],
    on_gpu: bool,
) -> SyncChoice:
    """The two functions give seconds: to reduce `size` bytes, and to compute their gradients."""

    def chosen(sync: Literal["step"] | int, bits: int, why: str) -> SyncChoice:
        bits = bits if config.sync_bits == "auto" else config.sync_bits
        what = (
            "Reducing gradients at every step"
            if sync == "step"
            else f"Averaging weights every {sync} steps"
        )
        reason = f"{what}, in {bits} bits (sync={sync}): {why}."
        return SyncChoice(asked=_asked(config), sync=sync, bits=bits, reason=reason)

    if config.sync != "auto" and (config.sync != "step" or config.sync_bits != "auto"):
        return chosen(config.sync, 16, "the config says so")
    send = sending()
    link = f"sending the model's {size / 1e6:.1f} MB takes {1000 * send:,.0f} ms"
    if not on_gpu and send <= min(FAST_SECONDS, size / FAST_BYTES_PER_S):
        return chosen("step", 32, f"{link}, so the link is fast")
    compute = arithmetic()
    why = f"{link}, and a step's arithmetic {1000 * compute:,.0f} ms"
    if send <= HIDDEN * compute:
        return chosen("step", 32, why)
    least = send if config.sync_bits == 32 else send / 2
    if config.sync == "step" or least <= HIDDEN * compute:
        return chosen("step", 16, why)
    return chosen(min(math.ceil(least / (EXPOSED * compute)), MOST_LOCAL_STEPS), 16, why)


def time_all_reduce(replicas: Replicas, values: int) -> float:
    """The seconds for so many float32 values. All ranks must meet here, and get the same."""
    count = min(max(values, PROBE_VALUES[0]), PROBE_VALUES[1])
    reduce = replicas.function(lambda one: all_reduce(tf.fill([count], one))[0])

    def once() -> float:
        started = time.perf_counter()
        replicas.gather(reduce(tf.constant(1.0)))[0].numpy()
        return time.perf_counter() - started

    return _shortest(replicas, once) * values / count


def _shortest(replicas: Replicas, measure: Callable[[], float]) -> float:
    """Of a few timings of the slowest worker, after one that warms up."""
    measure()
    timings: list[float] = []
    while len(timings) < TIMINGS and sum(timings) < ENOUGH_SECONDS:
        replicas.table([0])  # All start together.
        timings.append(float(replicas.table([measure()]).max()))
    return min(timings)


def _asked(config: Config) -> str:
    return f"sync={config.sync} sync_bits={config.sync_bits}"
