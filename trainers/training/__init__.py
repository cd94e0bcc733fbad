"""The train step and the loop around it. They need TensorFlow, but not Ray."""
