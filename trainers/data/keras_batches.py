"""An epoch of batches as a `keras.utils.PyDataset`, for `model.fit`."""

from typing import Any, Protocol, Self

import keras
import numpy as np


class Epoch(Protocol):
    """What this module needs of `Batches`."""

    epoch: int

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> tuple[Any, np.ndarray]: ...

    def at_epoch(self, epoch: int) -> Self: ...


class KerasBatches(keras.utils.PyDataset):
    """Moves on to the next epoch's order and augmentation whenever Keras ends an epoch."""

    def __init__(self, batches: Epoch, **options: Any) -> None:
        super().__init__(**options)
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self.batches[index]

    def on_epoch_end(self) -> None:
        self.batches = self.batches.at_epoch(self.batches.epoch + 1)
