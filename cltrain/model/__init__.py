"""Experiments, checkpoints, prediction, evaluation and export: all that `cltrain.load` needs."""
