"""Other programs' models, as checkpoints."""
