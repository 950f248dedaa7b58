"""What a model's outputs mean, with a folder for each task. Importing one registers it."""

from cltrain.tasks import (  # noqa: F401
    classification,
    detection,
    embedding,
    forecast,
    language_model,
    multi_label,
    regression,
    segmentation,
)
from cltrain.tasks.base import Task
from cltrain.tasks.regression import quantiles  # noqa: F401

__all__ = ["Task"]
