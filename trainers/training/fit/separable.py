"""Whether a model's loss and metrics are sums over rows, so that no replica needs the others' rows.

Most models are like that, and then a step has one exchange: that of the gradients. Only Keras's own
losses and metrics are known to be. A user's may look at the whole batch, as Dice does.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainers.training.fit.row_wise import ShardingPlan

STEP_METHODS = ("train_step", "test_step", "compute_loss", "compute_metrics", "get_metrics_result")
PER_ROW_LOSSES = {
    *("binary_crossentropy", "binary_focal_crossentropy", "categorical_crossentropy"),
    *("categorical_focal_crossentropy", "sparse_categorical_crossentropy", "kl_divergence"),
    *("mean_absolute_error", "mean_absolute_percentage_error", "mean_squared_error"),
    *("mean_squared_logarithmic_error", "huber", "log_cosh", "poisson", "cosine_similarity"),
    *("hinge", "squared_hinge", "categorical_hinge"),
}
# The state of each metric in these modules of Keras is a sum over rows.
ADDITIVE_METRICS = {
    f"keras.src.metrics.{kind}_metrics"
    for kind in ("accuracy", "confusion", "f_score", "hinge", "iou", "probabilistic", "regression")
}


def has_own_step(model: keras.Model) -> bool:
    methods = (getattr(getattr(model, name), "__func__", None) for name in STEP_METHODS)
    return list(methods) != [getattr(keras.Model, name) for name in STEP_METHODS]


def is_separable(model: keras.Model, index: int, plan: ShardingPlan, example: Any) -> bool:
    """`index` is the model's in the plan, and `example` a batch."""
    if has_own_step(model) or index not in plan.row_wise or plan.adds_losses or plan.masks_outputs:
        return False
    shapes = [np.shape(array)[:1] for array in tf.nest.flatten(example) if array is not None]
    if len(set(shapes)) > 1 or model._compile_loss is None:
        return False
    losses = [each.loss for each in model._compile_loss._flat_losses]
    trackers = [model._loss_tracker, model._compile_metrics, *model._compile_loss.metrics]
    has_other_metrics = any(metric not in trackers for metric in model.metrics)
    compiled = model._compile_metrics.metrics if model._compile_metrics else []
    return (
        all(map(_is_mean_over_rows, losses))
        and all(map(_adds_up, compiled))
        and (not has_other_metrics)
    )


def _is_mean_over_rows(loss: Any) -> bool:
    if not _is_keras(type(loss)) or loss.reduction not in ("sum_over_batch_size", "mean"):
        return False
    return _is_per_row(getattr(loss, "fn", None), getattr(loss, "_fn_kwargs", {}))


def _is_per_row(function: Any, options: dict[str, Any]) -> bool:
    is_known = _is_keras(function) and getattr(function, "__name__", "") in PER_ROW_LOSSES
    return is_known and options.get("ignore_class") is None and options.get("axis") != 0


def _adds_up(metric: keras.Metric) -> bool:
    if type(metric) is keras.metrics.MeanMetricWrapper:
        is_additive = getattr(metric._fn, "__module__", "") in ADDITIVE_METRICS
        return is_additive or _is_per_row(metric._fn, metric._fn_kwargs)
    return type(metric).__module__ in ADDITIVE_METRICS


def _is_keras(value: Any) -> bool:
    return getattr(value, "__module__", "").startswith("keras.")
