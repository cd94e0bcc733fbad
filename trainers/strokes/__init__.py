"""Parse, simplify, augment and encode strokes. NumPy and Numba only."""
