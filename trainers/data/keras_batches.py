"""`Batches` for `model.fit`."""

from typing import TYPE_CHECKING, Any

import keras
import numpy as np

if TYPE_CHECKING:
    from trainers.data.batches import Batches


class KerasBatches(keras.utils.PyDataset):
    def __init__(self, batches: "Batches", **options: Any) -> None:
        super().__init__(**options)
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self.batches[index]

    def on_epoch_end(self) -> None:
        self.batches = self.batches.at_epoch(self.batches.epoch + 1)
