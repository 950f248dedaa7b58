"""Layers, blocks, losses and metrics, all written as tensor expressions."""

# Importing a component's module registers it.
from cltrain.nn import layers, losses, metrics  # noqa: F401
from cltrain.nn.batch import Batch
from cltrain.nn.layer import Layer, Scope
from cltrain.nn.losses import Loss
from cltrain.nn.metrics import Metric

__all__ = ["Batch", "Layer", "Loss", "Metric", "Scope"]
