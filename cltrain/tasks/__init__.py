"""What a model's outputs mean, with a folder for each task. Importing one registers it."""

from cltrain.tasks import classification, embedding, forecast, multi_label, regression, segmentation  # noqa: F401
from cltrain.tasks.base import Task
from cltrain.tasks.regression import quantiles  # noqa: F401

__all__ = ["Task"]
