"""Models. Each family's file has `build(input_shape, num_classes, **options)`."""
