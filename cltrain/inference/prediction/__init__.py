"""From users' samples to a model's answers."""
