"""`Predictor`, at the path that users import it from."""

from trainers.inference.predictor import Predictor

__all__ = ["Predictor"]
