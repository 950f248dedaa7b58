"""The `data` section of a config."""

from typing import ClassVar, Literal

from pydantic import Field, PositiveInt

from cltrain.data.augment import Augmentation
from cltrain.data.description import InputDescription
from cltrain.data.feeding.feed import Streaming
from cltrain.data.feeding.samplers import Sampler
from cltrain.data.sources import BaseSource
from cltrain.data.splits import Fraction, Holdout
from cltrain.data.transforms import Normalize, ToFloat, Transform
from cltrain.spec.options import Options
from cltrain.tasks import Task


class DataSection(Options):
    """The samples, and how they become batches."""

    source: BaseSource
    """Where the samples come from."""
    batch_size: PositiveInt = 128
    """The samples in a batch."""
    validation: Fraction | Holdout = 0.1
    """The share of the training samples to hold out, or 0 for none. Or `{share, group}`, `{share, time}`
    or `{folds}`."""
    weight: str | None = None
    """A table's column that holds a weight for each row, in the loss and the metrics. It is no input."""
    task: Task | None = None
    """What the targets mean. By default it follows their values."""
    target: Literal["input"] | None = None
    """With `input`, the model learns to give its raw input back, as an autoencoder does."""
    shuffle: bool = True
    """Whether each epoch takes the samples in a new order."""
    transforms: list[Transform] | None = None
    """Always applied, and saved with the model. By default [to_float, normalize] for images, else none."""
    augment: list[Augmentation] = Field(default_factory=list)
    """Random changes to the raw training samples, in this order and before the transforms."""
    sampler: Sampler | None = None
    """Chooses each batch by class. By default an epoch takes every sample once."""
    stream: Streaming = "auto"
    """Whether samples go to the device a few batches at a time. With `auto`, those that do not fit do."""
    padding: Literal["dynamic", "fixed"] = "dynamic"
    """With `dynamic`, texts are batched in a few lengths, and no layer reads their padding. With `fixed`, all
    have the full length, and convolutions, pooling windows and `flatten` read the padding, as in Keras."""

    hints: ClassVar[dict[str, str]] = {
        "augmentation": "augment",
        "augmentations": "augment",
        "streaming": "stream",
        "dataset": "source",
        "sample_weight": "weight",
        "weights": "weight",
        "validation_split": "validation",
    }

    def transforms_for(self, description: InputDescription) -> list[Transform]:
        if self.transforms is not None:
            return self.transforms
        holds_pixels = description.input_dtype == "uint8" and len(description.input_shape) == 3
        return [ToFloat(), Normalize()] if description.input_kind == "image" or holds_pixels else []

    @property
    def holdout(self) -> Holdout:
        return self.validation if isinstance(self.validation, Holdout) else Holdout(share=self.validation)
