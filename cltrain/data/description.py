"""What is known of an array that a model takes, and of a target that it learns."""

from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt

from cltrain.data.windows import by_step
from cltrain.engine.graph.dtypes import Array

if TYPE_CHECKING:  # The processes that decode images import this module, and need no layers.
    from cltrain.nn.batch import TargetKind

Reading = Literal["classification", "multi_label", "regression", "detection"]
"""The ways to read a target's values: as a class, as labels, as numbers or as boxes. Each task uses one."""
Resize = Literal["stretch", "pad", "crop"]
Interpolation = Literal["bilinear", "bicubic"]


class Record(BaseModel):
    """Facts that a checkpoint stores."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class TargetStatistics(Record):
    """Of the training split's regression targets."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    """Both along the last axis."""
    low: float
    high: float


class Decoding(Record):
    """How image files become a model's input."""

    resize: Resize = "stretch"
    value_range: tuple[float, float] | None = None
    """For images of over 8 bits, the values that become 0 and 1 in a float32 input. Else inputs are bytes."""
    version: Literal[1, 2] = 2
    """In 1, each file is cut to 8 bits by its own scale, and a mask's classes are its stored numbers."""
    interpolation: Interpolation | None = None
    """For a published model, which resizes as its library does: with this filter, and by whole pixels."""
    cropped: tuple[PositiveInt, PositiveInt] | None = None
    """For such a model, the height and width of the middle that it sees. The rest of the input is black."""
    rounds_to_even: bool = False
    """Whether an odd margin around that middle is halved as torchvision does it, and not rounded down."""

    def margin(self, outer: int, inner: int) -> int:
        """Before the middle, along one axis."""
        return round((outer - inner) / 2) if self.rounds_to_even else (outer - inner) // 2

    @property
    def dtype(self) -> Literal["uint8", "float32"]:
        return "float32" if self.value_range else "uint8"


class InputDescription(Record):
    input_shape: tuple[PositiveInt, ...]
    """One raw sample, without the batch axis. Images are (height, width, channels)."""
    input_dtype: Literal["uint8", "float32"] = "float32"
    input_kind: Literal["image", "array"] = "array"
    images: Decoding | None = None

    @property
    def takes_images(self) -> bool:
        """Whether an image file can be made into an input."""
        return bool(self.images) or (self.input_shape[2:] in ((1,), (3,)) and self.input_dtype == "uint8")


class Forecasting(Record):
    """Of a target that is the next steps of a series."""

    horizon: PositiveInt
    season: PositiveInt
    offset: tuple[float, ...]
    scale: tuple[float, ...]
    """Both by column. Windows hold (value - offset) / scale, and the network gives the same."""
    never_negative: tuple[bool, ...]
    time_columns: tuple[str, ...] = ("step",)
    widening: float = 1.0
    """A factor on the intervals, since a model errs less on its training rows than on later ones."""


class Target(Record):
    """What one output of a model learns."""

    task: Reading = "classification"
    classes: tuple[str, ...] = ()
    """The names of the classes or labels, in the order of their numbers."""
    columns: tuple[str, ...] = ()
    """The names of regression targets, along their last axis."""
    target_shape: tuple[PositiveInt, ...] = ()
    """One sample's target: () for a class, and (height, width) for a class at each pixel."""
    soft: bool = False
    """Whether a classification's targets are probabilities along their last axis."""
    target_is_input: bool = False
    is_bytes: bool = False
    """Whether an input that is the target holds pixels from 0 to 255."""
    ignored: str | None = None
    """A class that gets no output, and counts in no loss or metric."""
    shift: tuple[float, ...] = ()
    unit: float = 1.0
    """Numbers that float32 cannot tell apart or square are held as (value - shift) / unit, statistics too."""
    mask_values: tuple[str, ...] = ()
    """Where the classes of masks are named: each one's value in the masks, such as '3' or '#ff0080'."""
    statistics: TargetStatistics | None = None
    file_shape: tuple[PositiveInt, ...] | None = None
    """Of an imported model's output in its file, where that has further axes of length 1."""
    table_columns: tuple[str, ...] = ()
    """The columns of a table that hold it."""
    forecast: Forecasting | None = None
    vocabulary: PositiveInt | None = None
    """For the next tokens of a corpus, how many there are. They are classes without names."""

    @property
    def target_kind(self) -> "TargetKind":
        if self.task == "classification":
            return "soft" if self.soft else "classes"
        if self.task == "detection":
            return "boxes"
        return "values" if self.task == "regression" else "multi_label"

    @property
    def positions(self) -> tuple[int, ...]:
        """The axes of a model's output between the batch and the last."""
        own_axes = {"classes": 0, "boxes": 2}.get(self.target_kind, 1)
        return self.target_shape[: max(len(self.target_shape) - own_axes, 0)]

    @property
    def outputs(self) -> int:
        return self.vocabulary or len(self.classes or self.columns)

    def to_stored(self, values: Array) -> Array:
        if self.task != "regression" or self.target_is_input:
            return values
        return by_step(values, lambda x: ((x - np.array(self.shift or 0.0)) / self.unit).astype(np.float32))

    def from_stored(self, values: Array) -> Array:
        return values.astype(np.float64) * self.unit + self.shift if self.shift else values

    def checked(self) -> Self:
        """For a finished description that comes from a file. Raises a ValueError if its parts disagree."""
        if self.ignored is not None and self.ignored not in self.classes:
            fault = f"the ignored class '{self.ignored}' is not among the classes"
        elif self.mask_values and len(self.mask_values) != len(self.classes):
            fault = "the masks' values do not match the classes"
        elif not self.outputs and not self.target_is_input:
            fault = "there are neither classes nor target columns"
        else:
            return self
        raise ValueError(f"in the description of its data, {fault}.")

    def summary(self) -> str:
        """The targets in a few words."""
        if self.target_is_input:
            return "the input itself"
        if self.target_kind == "boxes":
            return f"boxes of {self.outputs} class{'es' * (self.outputs > 1)}"
        if self.vocabulary:
            return f"the next of {self.vocabulary:,} tokens"
        noun = {"classes": "classes", "soft": "class probabilities", "multi_label": "labels"}
        what = noun.get(self.target_kind, "numbers").removesuffix("s" if self.outputs == 1 else "")
        where = f" at each of {' x '.join(map(str, self.positions))} positions" if self.positions else ""
        where = f" for each of the next {self.forecast.horizon:,} steps" if self.forecast else where
        return f"{self.outputs - (self.ignored is not None)} {what}{where}"


class DataDescription(Target, InputDescription):
    """One array and its target, as a source of such pairs describes them."""

    @classmethod
    def of(cls, about: InputDescription, target: Target) -> Self:
        return cls(**dict(about), **dict(target))

    def parts(self) -> tuple[InputDescription, Target]:
        given = dict(self)
        about = InputDescription(**{name: given.pop(name) for name in InputDescription.model_fields})
        return about, Target(**given)

    @property
    def decoding(self) -> Decoding:
        """Imported models and those of format 1 store none. They see the middle, unless they give masks."""
        gives_masks = self.positions and not self.target_is_input
        return self.images or Decoding(resize="stretch" if gives_masks else "crop", version=1)
