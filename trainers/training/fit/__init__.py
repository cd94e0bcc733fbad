"""`sketchray.fit`: any compiled Keras model, trained on several workers to Keras's own result."""
