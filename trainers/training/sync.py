"""The two ways in which workers keep their weights together. Each takes one step at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from trainers.runs.checkpoints import Position
from trainers.training.loss_scale import LossScale, not_finite
from trainers.training.replicas import Replicas, all_reduce
from trainers.training.reporter import Reporter
from trainers.training.schedule import NO_ORDERS, Orders, Schedule
from trainers.training.step import Gradients, Step


class Taken(NamedTuple):
    gradients: Gradients
    rate: float
    orders: Orders  # which every rank has heard at this very step
    met: bool = True


@dataclass
class EveryStep:
    """`sync=step`. Every rank sees the same sums, so all skip a step or fail together."""

    replicas: Replicas
    step: Step
    schedule: Schedule
    position: Position
    reporter: Reporter
    bits: int

    def __post_init__(self) -> None:
        self._scale = LossScale(self.position, self.step.precision)

    def take_step(self, parts: Sequence[Any]) -> Taken:
        with self.reporter.phase("compute"):
            gradients = self.step.gradients(parts, self._scale.value, self.bits, self._decide())
            if self._scale.is_hopeless(gradients):
                what = "gradient" if math.isfinite(gradients.loss) else "loss"
                raise not_finite(what, self.position.step + 1)
            rate = self._apply(gradients, gradients.orders.progress)
        self.reporter.count_as_sync(gradients.waited)
        return Taken(gradients, rate, gradients.orders)

    def _decide(self) -> Orders:
        if not self.replicas.is_chief:
            return NO_ORDERS
        return self.schedule.orders(self.position.step, self.reporter.requested_ending)

    def _apply(self, gradients: Gradients, progress: float) -> float:
        rate = self.step.optimizer.rate_at(progress)
        if self._scale.admits(gradients):
            self.step.apply(gradients, rate)
        return rate


@dataclass
class LocalSteps(EveryStep):
    """`sync=N`. Each worker takes a round of steps alone, and then all average their weights.

    Orders are heard only then, so whatever is validated or saved has the same weights on all ranks.
    Within a round each goes by its own clock for the rate, on which ranks needn't agree.
    """

    every: int
    whole_rounds: bool = False  # even at the start and the end of the budget, for timing them

    def __post_init__(self) -> None:
        super().__post_init__()
        self._averaging = Averaging(self.replicas, self.step, self.bits)
        self._steps_left = self._round_after(self.position.step)
        self._failed_at = 0

    def take_step(self, parts: Sequence[Any]) -> Taken:
        with self.reporter.phase("compute"):
            gradients = self.step.gradients(parts, self._scale.value, bits=None)
            if self._scale.is_hopeless(gradients):  # To raise now would leave the others waiting.
                self._failed_at = self._failed_at or self.position.step + 1
            rate = self._apply(gradients, self.schedule.midway(self.position.step))
        self._steps_left -= 1
        if self._steps_left:
            return Taken(gradients, rate, NO_ORDERS, met=False)
        with self.reporter.phase("sync"):
            orders = self._meet()
            self._averaging.average()
        self._steps_left = int(orders.next_round)
        return Taken(gradients, rate, orders)

    def _meet(self) -> Orders:
        """Hear rank 0, fail together, and all take the lowest loss scale."""
        position = self.position
        orders = self._decide()._replace(next_round=self._round_after(position.step + 1))
        ago = position.step + 2 - self._failed_at if self._failed_at else 0  # float32 has 24 bits.
        rows = self.replicas.table([ago, position.loss_scale, position.steps_at_scale, *orders])
        if longest_ago := int(rows[:, 0].max()):
            raise not_finite("loss or its gradient", position.step + 2 - longest_ago)
        position.loss_scale, position.steps_at_scale = (
            float(rows[:, 1].min()),
            int(rows[:, 2].min()),
        )
        return Orders(*rows[0, 3:].tolist())

    def _round_after(self, step: int) -> int:
        return self.every if self.whole_rounds else self.schedule.round_after(step, self.every)


class Averaging:
    """Only the change since the last round is sent. It is small, so 16 bits lose little of it."""

    def __init__(self, replicas: Replicas, step: Step, bits: int) -> None:
        self._replicas, self._step, self._bits = replicas, step, bits
        self._agreed = replicas.function(self._flat_weights)()
        self._average = tf.function(self._average_and_assign, autograph=False)

    def average(self) -> None:
        """All ranks must meet here."""
        self._agreed, done = self._average(self._agreed)
        done.numpy()  # A GPU works behind its host. Wait, or this would count as the next step.

    def _flat_weights(self) -> list[tf.Tensor]:
        return self._step.buckets.pack(self._step.weights[self._replicas.here()])

    def _mean(self, agreed: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        pairs = zip(agreed, self._flat_weights(), strict=True)
        return [
            old + all_reduce(new - old, self._bits) / self._replicas.count for old, new in pairs
        ]

    def _average_and_assign(self, agreed: Any) -> tuple[Any, tf.Tensor]:
        replicas = self._replicas
        means = replicas.strategy.run(self._mean, (agreed,))
        for device, weights, buckets in zip(
            replicas.devices, self._step.weights, replicas.gather(means), strict=True
        ):
            with tf.device(device):
                for weight, mean in zip(weights, self._step.buckets.unpack(buckets), strict=True):
                    weight.assign(mean, read_value=False)
        return means, buckets[-1][0]
