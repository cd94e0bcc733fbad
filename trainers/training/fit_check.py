"""Refuse by name, in the caller's own process, what `fit` can't honour."""

from collections.abc import Sequence
from typing import Any

import keras

from trainers.data.fit_data import FitData
from trainers.errors import RunFailed
from trainers.models.portable import made_portable
from trainers.training.callbacks import check_callbacks
from trainers.training.faults import in_brief
from trainers.training.fit_batches import rows_in, signature_of, standardized, take
from trainers.training.objective import CompiledLoss


def check_fit(model: keras.Model, data: FitData, callbacks: Sequence[Any]) -> int:
    """Builds the model and its optimizer. Returns the rows of the arrays, or of a first batch."""
    if keras.backend.backend() != "tensorflow":
        raise RunFailed("The workers run Keras on TensorFlow. Set KERAS_BACKEND=tensorflow.")
    if not isinstance(model, keras.Model) or not model.compiled or not model.optimizer:
        raise RunFailed("fit takes a Keras 3 model that is compiled with an optimizer.")
    for method in ("train_step", "test_step"):
        if getattr(type(model), method) is not getattr(keras.Model, method):
            raise RunFailed(
                f"The model has its own {method}, and the workers take Sketchray's. Put the logic "
                "into `call`, `compute_loss` or a loss."
            )
    if model.run_eagerly:
        raise RunFailed("The workers' step is a graph. Compile the model without run_eagerly.")
    check_callbacks(callbacks)

    is_dataset = isinstance(data.training, keras.utils.PyDataset)
    batch = standardized(data.training[0], data.class_weight) if is_dataset else data.training
    example = take(batch, slice(2))
    if not model.built:
        model(example[0])
    if not model.trainable_variables:
        raise RunFailed("The model has no trainable weights.")
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    try:
        with made_portable(model) as portable:
            copy = portable.load()
    except Exception as error:
        raise RunFailed(
            f"The model can't be saved and loaded again, as the workers need: {in_brief(error)} "
            "Give your own layers, losses and schedules a `get_config`."
        ) from error
    CompiledLoss(copy, signature_of([example]))
    return rows_in(batch)
