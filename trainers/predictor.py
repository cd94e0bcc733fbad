"""Trained models that take strokes."""

import hashlib
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from trainers.errors import InputError
from trainers.models.factory import ModelFactory
from trainers.runs.model_card import read_model_card
from trainers.runs.run import Run
from trainers.scores import log_softmax
from trainers.strokes.encode import encode
from trainers.strokes.packed import Packed
from trainers.strokes.place import place

BATCH_SIZE = 256


class Predictor:
    """One run's model, or the mean of the probabilities of several with the same classes."""

    def __init__(self, runs: Sequence[Run], best: bool = False) -> None:
        self._members = []
        for run in runs:
            card = read_model_card(run)
            data = (run.folder / "model/model.keras").read()
            if hashlib.sha256(data).hexdigest() != card.file_sha256:
                raise InputError(
                    f"The model of {run.name!r} is damaged. `sketchray resume {run.name}` writes "
                    "it again from the latest checkpoint."
                )
            model = ModelFactory(run.config(), len(card.classes), run.folder / "code").load(data)
            if best and (name := run.checkpoints.best()):
                model.set_weights(run.checkpoints.load(name)[1].model)
            signature = [tf.TensorSpec((None, *card.encoding.shape))]
            forward = tf.function(lambda x, m=model: m(x, training=False), signature)
            self._members.append((card.encoding, forward))
        self.classes = card.classes

    def log_probabilities(self, drawings: Packed) -> np.ndarray:
        results = [np.empty((0, len(self.classes)), np.float32)]
        for start in range(0, len(drawings.offsets) - 1, BATCH_SIZE):
            points = place(Packed(drawings.data, drawings.offsets[start : start + BATCH_SIZE + 1]))
            each = [
                log_softmax(forward(encode(points, encoding)).numpy().astype(np.float32))
                for encoding, forward in self._members
            ]
            results.append(np.logaddexp.reduce(each) - np.float32(np.log(len(each))))
        return np.concatenate(results)
