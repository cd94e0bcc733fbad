"""Stroke files, the prepared dataset, and batches drawn from it."""

from trainers.data.batches import Batches
from trainers.data.dataset import Dataset

__all__ = ["Batches", "Dataset"]
