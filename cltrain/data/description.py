"""What a network must know about its data."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveInt

from cltrain.data.imported import Imported
from cltrain.data.tables.encoding import TableEncoding
from cltrain.nn.input_ids import NO_IDS, InputIds
from cltrain.nn.targets import TargetKind

Task = Literal["classification", "multi_label", "regression"]


class TargetStatistics(BaseModel):
    """Of the training split's regression targets."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    mean: tuple[float, ...]
    std: tuple[float, ...]
    """Both along the last axis."""
    low: float
    high: float


class DataDescription(BaseModel):
    """Saved in checkpoints, so that a model predicts without its data."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    input_shape: tuple[PositiveInt, ...]
    """One raw sample, without the batch axis. Images are (height, width, channels)."""
    input_dtype: Literal["uint8", "float32"] = "float32"
    input_kind: Literal["image", "array"] = "array"
    task: Task = "classification"
    classes: tuple[str, ...] = ()
    """The names of the classes or labels, in the order of their numbers."""
    columns: tuple[str, ...] = ()
    """The names of regression targets, along their last axis."""
    target_shape: tuple[PositiveInt, ...] = ()
    """One sample's target: () for a class, and (height, width) for a class at each pixel."""
    soft: bool = False
    """Whether a classification's targets are probabilities along their last axis."""
    target_is_input: bool = False
    ignored: str | None = None
    """A class that gets no output, and counts in no loss or metric."""
    statistics: TargetStatistics | None = None
    table: TableEncoding | None = None
    """How the columns of a table or of text become the input."""
    imported: Imported | None = None

    @property
    def input_ids(self) -> InputIds:
        return self.table.input_ids if self.table else NO_IDS

    @property
    def target_kind(self) -> TargetKind:
        if self.task == "classification":
            return "soft" if self.soft else "classes"
        return "values" if self.task == "regression" else "multi_label"

    @property
    def positions(self) -> tuple[int, ...]:
        """The axes of a model's output between the batch and the last."""
        return self.target_shape if self.target_kind == "classes" else self.target_shape[:-1]

    @property
    def takes_images(self) -> bool:
        """Whether an image file can be made into an input."""
        return len(self.input_shape) == 3 and self.input_shape[-1] in (1, 3) and self.input_dtype == "uint8"

    @property
    def crops(self) -> bool:
        """Whether the model sees an image's middle. One that gives masks sees all of it, stretched."""
        return self.target_is_input or not self.positions

    @property
    def outputs(self) -> int:
        return len(self.classes or self.columns)

    def checked(self) -> Self:
        """For a finished description that comes from a file. Raises a ValueError if its parts disagree."""
        if self.ignored is not None and self.ignored not in self.classes:
            fault = f"the ignored class '{self.ignored}' is not among the classes"
        elif not self.outputs and not self.target_is_input:
            fault = "there are neither classes nor target columns"
        elif self.task == "regression" and self.statistics is None:
            fault = "the targets' statistics are missing"
        elif self.table and (self.table.width,) != self.input_shape:
            fault = f"the columns give {self.table.width} values, but the input shape is {self.input_shape}"
        else:
            return self
        raise ValueError(f"in the description of its data, {fault}.")

    def summary(self) -> str:
        """The targets in a few words."""
        if self.target_is_input:
            return "the input itself"
        noun = {"classes": "classes", "soft": "class probabilities", "multi_label": "labels"}
        what = noun.get(self.target_kind, "numbers").removesuffix("s" if self.outputs == 1 else "")
        where = f" at each of {' x '.join(map(str, self.positions))} positions" if self.positions else ""
        return f"{self.outputs} {what}{where}"
