"""What a step minimises: our cross-entropy, or the loss that a model was compiled with."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from trainers.errors import RunFailed
from trainers.models.head import Head
from trainers.strokes.settings import Encoding

Backward = tuple[tf.Tensor, list[Any]]  # figures with the loss first, and each weight's gradient


class Objective(Protocol):
    """For one replica's model. Figures and gradients are summed over parts and replicas."""

    model: keras.Model

    def backward(self, inputs: Any, targets: Any, weights: Any, scale: tf.Tensor) -> Backward: ...

    def divisor(self, figures: np.ndarray) -> float:
        """What the summed loss and gradients must yet be divided by."""

    def logs(self, figures: np.ndarray) -> dict[str, Any]:
        """From the figures of any number of steps, added up."""

    def cheap_logs(self, figures: np.ndarray) -> dict[str, float]:
        """What the history has for each step, besides the loss."""


class CrossEntropy:
    """Its figures are the loss, the top-1 and the sum of the weights, which is about 1 a step."""

    def __init__(
        self, model: keras.Model, encoding: Encoding, head: Head, smoothing: float
    ) -> None:
        self.model, self._encoding, self._head, self._smoothing = model, encoding, head, smoothing

    def backward(self, inputs: Any, targets: Any, weights: Any, scale: tf.Tensor) -> Backward:
        with tf.GradientTape() as tape:
            logits = self._head.logits(self.model(as_floats(inputs, self._encoding), training=True))
            loss = tf.reduce_sum(weights * _cross_entropy(targets, logits, self._smoothing))
            for penalty in self.model.losses:
                loss += tf.reduce_sum(weights) * tf.reduce_sum(tf.cast(penalty, tf.float32))
            scaled = loss * scale
        hits = tf.cast(tf.argmax(logits, 1, tf.int32) == targets, tf.float32)
        figures = tf.stack([loss, tf.reduce_sum(weights * hits), tf.reduce_sum(weights)])
        return figures, tape.gradient(scaled, [v.value for v in self.model.trainable_variables])

    def divisor(self, figures: np.ndarray) -> float:
        return 1.0

    def logs(self, figures: np.ndarray) -> dict[str, Any]:
        loss, top1, total = figures.tolist()
        return {"loss": loss / total, "top1": top1 / total} if total else {}

    def cheap_logs(self, figures: np.ndarray) -> dict[str, float]:
        return {"top1": round(self.logs(figures).get("top1", 0.0), 4)}


class CompiledLoss:
    """Keras's own loss and metrics. `weights` is the sample weights or (), and the part's share.

    Its figures are the loss times the share, the share, and what the part adds to each variable of
    each metric. So the metrics travel in the step's all-reduce, and never need one of their own.
    """

    def __init__(
        self,
        model: keras.Model,
        specs: Sequence[Any],
        prepare: Callable[[Any], Any] = lambda inputs: inputs,
        held_out: Sequence[Any] | None = None,
    ) -> None:
        """`specs` describe inputs, targets and sample weights, as do those `held_out`."""
        _refuse_what_needs_the_whole_batch(model)
        self.model, self._prepare = model, prepare
        self.unused: set[int] = set()  # the weights that the loss doesn't depend on
        try_it = partial(self._measure, *[*tf.nest.map_structure(_blank, specs), False])
        try_it()  # Keras makes the metrics at their first use.
        self._variables = [v for metric in model.metrics for v in metric.variables]
        self._of_losses = {id(v) for v in _loss_trackers(model)}
        self._refuse_metrics_that_do_not_add_up(try_it)
        # Traced here, outside the strategy, where Keras would divide some losses and not others.
        graph = tf.function(self._backward, autograph=False)
        self._graph = graph.get_concrete_function(*specs, *[tf.TensorSpec([])] * 2)
        graph = tf.function(self._evaluate, autograph=False)
        self.evaluate = graph.get_concrete_function(*(held_out or specs), tf.TensorSpec([]))

    def backward(self, inputs: Any, targets: Any, weights: Any, scale: tf.Tensor) -> Backward:
        return self._graph(inputs, targets, *weights, scale)

    def divisor(self, figures: np.ndarray) -> float:
        return float(figures[1])

    def logs(self, figures: np.ndarray) -> dict[str, Any]:
        start = 2
        for variable in self._variables:
            size = int(np.prod(variable.shape))
            variable.assign(figures[start : start + size].reshape(variable.shape))
            start += size
        results = {k: np.asarray(v).tolist() for k, v in self.model.get_metrics_result().items()}
        return results | {"loss": float(figures[0] / max(figures[1], 1e-30))}

    def cheap_logs(self, figures: np.ndarray) -> dict[str, float]:
        return {}

    def _measure(self, inputs: Any, targets: Any, weights: Any, training: bool) -> tf.Tensor:
        model, inputs = self.model, self._prepare(inputs)
        targets, weights = (each if tf.nest.flatten(each) else None for each in (targets, weights))
        outputs = model(inputs, training=training)
        mode = (
            {"training": training} if "training" in signature(model.compute_loss).parameters else {}
        )
        loss = model.compute_loss(inputs, targets, outputs, weights, **mode)
        model.compute_metrics(inputs, targets, outputs, weights)
        return tf.cast(loss, tf.float32)

    def _backward(
        self, inputs: Any, targets: Any, weights: Any, share: tf.Tensor, scale: tf.Tensor
    ) -> Backward:
        self.model.reset_metrics()
        with tf.GradientTape() as tape:
            loss = share * self._measure(inputs, targets, weights, training=True)
            scaled = loss * scale
        gradients = tape.gradient(scaled, [v.value for v in self.model.trainable_variables])
        self.unused = {index for index, gradient in enumerate(gradients) if gradient is None}
        return self._figures(loss, share), gradients

    def _evaluate(self, inputs: Any, targets: Any, weights: Any, share: tf.Tensor) -> tf.Tensor:
        self.model.reset_metrics()
        return self._figures(share * self._measure(inputs, targets, weights, training=False), share)

    def _figures(self, loss: tf.Tensor, share: tf.Tensor) -> tf.Tensor:
        counts = tf.sign(share)  # A part with no share only keeps a replica in step.
        added = [
            tf.reshape(tf.cast(v.value, tf.float32), [-1])
            * (share if id(v) in self._of_losses else counts)
            for v in self._variables
        ]
        return tf.concat([[loss, share], *added], 0)

    def _refuse_metrics_that_do_not_add_up(self, measure: Callable[[], object]) -> None:
        self.model.reset_metrics()
        measure()
        once = [np.array(variable) for variable in self._variables]
        measure()
        for variable, value in zip(self._variables, once, strict=True):
            if np.array_equal(variable, value) and np.isfinite(value).all() and value.any():
                raise RunFailed(
                    f"The metric {variable.path.partition('/')[0]!r} doesn't add up over batches, "
                    "so workers can't share it. Compute it in a callback."
                )


def _refuse_what_needs_the_whole_batch(model: keras.Model) -> None:
    for loss in keras.tree.flatten(model.loss):
        if (reduction := getattr(loss, "reduction", "mean")) not in ("mean", "sum_over_batch_size"):
            raise RunFailed(
                f"The loss {loss.name!r} has reduction={reduction!r}, and workers share only a "
                "mean over the batch. Use the default reduction."
            )
    for layer in model._flatten_layers():
        if getattr(layer, "synchronized", False):
            raise RunFailed(
                f"The layer {layer.name!r} has synchronized=True. With a compiled loss, each "
                "replica normalises its own share, so leave that out."
            )


def _loss_trackers(model: keras.Model) -> list[keras.Variable]:
    """The variables of the means of each output's loss, which count a part as one."""
    means = [metric for metric in model.metrics if type(metric) is keras.metrics.Mean]
    return [v for metric in means if metric.name.endswith("_loss") for v in metric.variables]


def _blank(spec: tf.TensorSpec) -> tf.Tensor:
    shape = [2 if size is None else size for size in spec.shape]
    return tf.fill(shape, "") if spec.dtype == tf.string else tf.ones(shape, spec.dtype)


def has_own_loss(model: keras.Model) -> bool:
    return bool(model.compiled and model.loss is not None)


def as_floats(levels: Any, encoding: Encoding) -> Any:
    """Batches travel to the device as bytes."""
    return tf.nest.map_structure(lambda view: encoding.to_floats(tf.cast(view, tf.float32)), levels)


def _cross_entropy(labels: tf.Tensor, logits: tf.Tensor, smoothing: float) -> tf.Tensor:
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    if not smoothing:
        return losses
    # Against a target that spreads `smoothing` evenly over all classes.
    right = tf.reduce_sum(logits * tf.one_hot(labels, logits.shape[1]), 1)
    return losses + smoothing * (right - tf.reduce_mean(logits, 1))
