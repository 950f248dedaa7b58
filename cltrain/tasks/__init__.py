"""What a model's outputs mean: a module for each task."""
