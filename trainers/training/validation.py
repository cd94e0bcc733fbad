"""Validation across all workers, in which each drawing counts exactly once."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainers import scores
from trainers.data import Dataset
from trainers.prefetch import in_processes, prefetched
from trainers.runs.run import Run
from trainers.strokes.encode import Inputs, encode
from trainers.training.classifier import Classifier
from trainers.training.objective import as_floats
from trainers.training.replicas import Replicas

CALIBRATED_ON = 4000  # drawings, at the most
# A subset is an eighth of the drawings that are trained on between two validations. That keeps
# validation to about a tenth of the time, even where its float32 is as slow as a whole step.
SUBSET_SHARE, SMALLEST_SUBSET = 1 / 8, 2000


class Validation:
    def __init__(
        self,
        replicas: Replicas,
        classifier: Classifier,
        dataset: Dataset,
        batch_size: int,
        threads: int,
        processes: int,
    ) -> None:
        """`batch_size` is each replica's."""
        self._replicas, self._classifier, self._dataset = replicas, classifier, dataset
        self._batch_size, self._threads, self._processes = batch_size, threads, processes
        self._encoding = classifier.config.encoding
        self._forward = tf.function(self._logits, autograph=False)
        self._on_all = replicas.function(lambda images: self._forward(replicas.here(), images))
        self.all_rows = np.arange(dataset.size("validation"))
        self._subset = self.all_rows if len(self.all_rows) <= SMALLEST_SUBSET else None

    def subset(self, run: Run, drawings_between: float) -> np.ndarray:
        """Evenly spaced rows, and so from every class. All ranks must meet here."""
        if self._subset is None:
            proposed = max(SMALLEST_SUBSET, int(SUBSET_SHARE * drawings_between))
            size = (
                run.validation_subset(min(proposed, len(self.all_rows)))
                if self._replicas.is_chief
                else 0
            )
            size = int(self._replicas.table([size])[0, 0])
            self._subset = np.arange(size) * len(self.all_rows) // size
        return self._subset

    @cached_property
    def models(self) -> list[keras.Model]:
        """Validation must describe the model that is saved, which is float32."""
        classifier = self._classifier
        if classifier.step.precision == "float32":
            return classifier.models
        return self._replicas.each(classifier.factory.build)

    def judge(
        self, rows: np.ndarray, beat: Callable[[], None]
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """The `scores.judge` row of each, and any compiled metrics. All ranks must meet here.

        Each worker fills in its own part of a table of zeros, and the all-reduce joins the tables.
        """
        replicas, size, trained = self._replicas, self._batch_size, self._classifier.step.model

        def draw(turn: int) -> list[tuple[np.ndarray, Inputs, np.ndarray]]:
            first = turn * size * replicas.count + replicas.count * np.arange(size)
            # Padded to one shape, for which the model is traced once.
            return [(first + r, *self._draw(rows[(first + r) % len(rows)])) for r in replicas.local]

        self._classifier.step.equalize()
        for model in self.models if self.models[0] is not trained else ():
            model.set_weights(trained.get_weights())
        judged, figures, self._kept = np.zeros((len(rows), 4), np.float32), [], []
        turns, stride = (
            math.ceil(len(rows) / (size * replicas.count)),
            len(rows) // CALIBRATED_ON + 1,
        )
        with in_processes(draw, self._processes) as drawing:
            for drawn in prefetched(drawing, range(turns), self._threads):
                inputs = [tf.nest.map_structure(tf.constant, images) for _, images, _ in drawn]
                outputs = replicas.gather(self._on_all(replicas.spread(inputs)))
                for (places, images, labels), output in zip(drawn, outputs, strict=True):
                    real = places < len(rows)
                    logits, labels = output.numpy()[real], labels[real]
                    judged[places[real]] = scores.judge(logits, labels)
                    self._kept.append((logits[::stride].copy(), labels[::stride]))
                    if self._classifier.has_own_loss:
                        figures.append(self._own_figures(images, labels))
                beat()
        own = self._compiled.logs(replicas.sum(np.sum(figures, axis=0))) if figures else {}
        return replicas.sum(judged), own

    def temperature(self) -> float:
        """From this worker's part of the last validation."""
        return scores.temperature(*map(np.concatenate, zip(*self._kept, strict=True)))

    def logits_alone(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Rows, labels and logits of all drawings, with no other rank."""
        for first in range(0, len(self.all_rows), self._batch_size):
            images, labels = self._draw(rows := self.all_rows[first : first + self._batch_size])
            yield rows, labels, self._forward(0, images).numpy()

    @cached_property
    def _compiled(self) -> Any:
        is_trained = self.models is self._classifier.models
        return (
            self._classifier.step.objective
            if is_trained
            else self._classifier.objective(self.models[0])
        )

    def _own_figures(self, images: Inputs, labels: np.ndarray) -> np.ndarray:
        """The first rows of `images` are real, as many as there are labels."""
        count = len(labels)
        images = tf.nest.map_structure(lambda view: view[: count or 1], images)
        targets = self._classifier.targets(labels if count else np.zeros(1, np.int32))
        weights = np.ones(count or 1, np.float32)
        batch = tf.nest.map_structure(tf.constant, (images, targets, weights, np.float32(count)))
        return self._compiled.evaluate(*batch).numpy()

    def _draw(self, rows: np.ndarray) -> tuple[Inputs, np.ndarray]:
        drawings, labels = self._dataset.take("validation", rows)
        return encode(drawings, self._encoding, np.uint8), labels

    def _logits(self, local: int, images: Inputs) -> tf.Tensor:
        outputs = self.models[local](as_floats(images, self._encoding), training=False)
        return self._classifier.head.logits(outputs)
