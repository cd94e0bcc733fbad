"""Use a trained model: guess, evaluate and export."""
