"""Metrics, exact over a whole split. Importing this package registers them."""

from cltrain.nn.metrics import classification, detection, ranking, regression  # noqa: F401
from cltrain.nn.metrics.base import Metric

__all__ = ["Metric"]
