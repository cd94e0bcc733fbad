"""One file for each family of models. Each has `build(input_shape, num_classes, **options)`."""
