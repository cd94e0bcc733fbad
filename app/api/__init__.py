"""What `import sketchray` offers: `fit`, `train`, and runs as objects."""
