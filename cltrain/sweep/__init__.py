"""Searching hyperparameters with Optuna, by one worker or by several that share a study."""
