"""A model that guesses the class of a drawing, with its loss and its step."""

from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainers.errors import RunFailed
from trainers.models.factory import ModelFactory
from trainers.models.head import Head
from trainers.strokes.encode import encode
from trainers.strokes.packed import scribbles
from trainers.training.devices import choose_precision
from trainers.training.faster_layers import speed_up
from trainers.training.faults import in_brief
from trainers.training.objective import (
    CompiledLoss,
    CrossEntropy,
    Objective,
    as_floats,
    has_own_loss,
)
from trainers.training.optimizers import Optimizer
from trainers.training.replicas import Replicas
from trainers.training.step import Step


class Classifier:
    def __init__(self, replicas: Replicas, factory: ModelFactory) -> None:
        """All ranks must meet here."""
        self.factory, self.config = factory, (config := factory.config)
        precision = choose_precision(config.precision, replicas)
        try:
            models = replicas.each(partial(self._build, precision))
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            if precision == "float32" or config.precision != "auto":
                raise
            why = f"The model fails in {precision}, so it trains in float32: {in_brief(error)}"
            factory.notes[why], precision = None, "float32"
            models = replicas.each(partial(self._build, precision))
        self.has_own_loss = has_own_loss(models[0])
        self._check_the_loss(models[0])

        each = iter(models)
        objectives = replicas.each(lambda: self.objective(next(each)))
        weights = ([v.value for v in model.trainable_variables] for model in models)
        optimizers = [Optimizer(config.optimizer, own, precision) for own in weights]
        self.step = Step(replicas, objectives, optimizers, precision, config.optimizer.clip_norm)
        self.models = models

    def objective(self, model: keras.Model) -> Objective:
        encoding = self.config.encoding
        if not self.has_own_loss:
            return CrossEntropy(model, encoding, self.head, self.config.label_smoothing)
        sample = encode(scribbles(2), encoding, np.uint8), self.targets(np.zeros(2, np.int32))
        specs = tf.nest.map_structure(
            lambda a: tf.TensorSpec((None, *a.shape[1:]), a.dtype), sample
        )
        return CompiledLoss(
            model, [*specs, tf.TensorSpec([None])], partial(as_floats, encoding=encoding)
        )

    def targets(self, labels: np.ndarray) -> Any:
        """As the compiled loss takes them. Every output gets the labels."""
        one_hot = (labels[:, None] == np.arange(self.factory.classes)).astype(np.float32)
        flat = [one_hot if wanted else labels for wanted in self._one_hot]
        return keras.tree.pack_sequence_as(self._outputs, flat)

    def _build(self, precision: str) -> keras.Model:
        model = self.factory.build(precision)
        is_ours = self.factory.is_built_in and not self.config.encoding.is_own
        self.head = (
            Head() if is_ours else Head.of(model, self.config.encoding, self.factory.classes)
        )
        if not model.trainable_variables:
            raise RunFailed("The model has no trainable weights.")
        speed_up(model)
        return model

    def _check_the_loss(self, model: keras.Model) -> None:
        if self.has_own_loss:
            note = "The model's compiled loss and metrics are used, with the recipe's optimizer."
            self.factory.notes[note] = None
            self._find_the_targets_layout(model)
        elif self.head.outputs > 1 or self.head.kind == "sigmoid":
            fault = (
                f"has {self.head.outputs} outputs" if self.head.outputs > 1 else "ends in a sigmoid"
            )
            raise RunFailed(
                f"The model {fault}, so it needs a loss of its own. Compile it with one, or have "
                "it give only logits or a softmax."
            )

    def _find_the_targets_layout(self, model: keras.Model) -> None:
        """One-hot is tried first: a sparse loss refuses that, where others would take anything."""
        inputs = encode(scribbles(3), self.config.encoding)
        self._outputs = outputs = model(inputs, training=False)
        wide = [
            tuple(each.shape) == (3, self.factory.classes) for each in keras.tree.flatten(outputs)
        ]
        try:
            self._one_hot = wide
            model.compute_loss(inputs, self.targets(np.zeros(3, np.int32)), outputs)
        except (ValueError, TypeError, tf.errors.InvalidArgumentError):
            self._one_hot = [False] * len(wide)
