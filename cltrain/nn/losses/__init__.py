"""Losses. Importing this package registers them."""

from cltrain.nn.losses import classification, detection, embedding, regression  # noqa: F401
from cltrain.nn.losses.base import Loss

__all__ = ["Loss"]
