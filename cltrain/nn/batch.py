"""What losses and metrics are computed from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from cltrain.engine import Tensor, argmax, full, one_hot, where
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import ShapeError
from cltrain.nn.constants import LITERALS, Constants
from cltrain.nn.layer import show_shape

TargetKind = Literal["classes", "soft", "multi_label", "values", "boxes"]
"""Class numbers; or, in the output's shape, class probabilities, a 0 or 1 for each label, or any numbers; or
boxes, as `nn.boxes` lays them out."""

CLASSIFYING: tuple[TargetKind, ...] = ("classes", "soft", "multi_label")
KIND_NAMES: dict[TargetKind, str] = {
    "classes": "classes",
    "soft": "class probabilities",
    "multi_label": "multi-label targets",
    "values": "regression targets",
    "boxes": "boxes",
}


@dataclass(frozen=True)
class TargetInfo:
    kind: TargetKind = "classes"
    classes: tuple[str, ...] = ()
    """The names of the classes or labels that the model tells apart."""
    one_vs_rest: bool = False
    """Whether classes have a sigmoid each instead of one softmax."""
    mean: tuple[float, ...] = (0.0,)
    """Of regression targets. Sums of squares are taken around it, so that they survive a large one."""


def mean_of(sums: Mapping[str, Array]) -> float:
    """The result of what `Batch.average` began."""
    return float(sums["total"]) / float(sums["count"]) if sums["count"] else math.nan


@dataclass(frozen=True)
class Batch:
    output: Tensor
    target: Tensor
    weight: Tensor | None = None
    """A float for each sample or each label: 0 for padding and ignored labels. None stands for all ones."""
    about: TargetInfo = field(default_factory=TargetInfo)
    constant: Constants = LITERALS
    is_mixed: bool = False
    """Whether products are 16-bit. It changes only how a large one is divided."""

    def weighted(self, values: Tensor) -> Tensor:
        """Values of shape (batch, ...) times their weights. Padding gives 0, even for a NaN."""
        if self.weight is None:
            return values.astype("float32")
        weight = self.weight.reshape(*self.weight.shape, *(1,) * (values.ndim - self.weight.ndim))
        return where(weight > 0, values * weight, 0)

    def total(self, values: Tensor) -> Tensor:
        return self.weighted(values).sum()

    def column_totals(self, values: Tensor) -> Tensor:
        """A `total` for each position along the last axis."""
        return self.weighted(values).sum(range(values.ndim - 1))

    def count(self, shape: Shape) -> Tensor:
        """The `total` of ones of this shape."""
        size = math.prod(shape)
        return full((), size) if self.weight is None else self.weight.sum() * (size // self.weight.size)

    def average(self, values: Tensor) -> dict[str, Tensor]:
        """The sums whose ratio is the mean of the values."""
        return {"total": self.total(values), "count": self.count(values.shape)}

    @property
    def independent(self) -> bool:
        """Whether each score answers a yes-or-no question of its own, through a sigmoid."""
        return self.about.kind == "multi_label" or self.about.one_vs_rest or self.output.shape[-1] == 1

    def truth(self) -> Tensor:
        """The target in the output's shape. A lone score stands for the second of two classes."""
        if self.about.kind == "soft" and self.output.shape[-1] == 1:
            return self.target[..., 1:]
        if self.about.kind != "classes":
            return self.target
        self.expect_class_scores()
        width = self.output.shape[-1]
        return one_hot(self.target, width) if width > 1 else self.target[..., None] > 0

    def labels(self) -> Tensor:
        """The right class; of soft targets, the likeliest."""
        if self.about.kind == "soft":
            return argmax(self.target)
        self.expect_class_scores()
        return self.target

    def predicted_labels(self) -> Tensor:
        return argmax(self.output) if self.output.shape[-1] > 1 else (self.output[..., 0] > 0).astype("int32")

    def expect_class_scores(self) -> None:
        """Checks that the output has a score per class for each label of the target."""
        if self.output.shape[:-1] != self.target.shape:
            wanted = show_shape(self.target.shape)[:-1] + ", classes)"
            raise ShapeError(f"expected an output {wanted}, found {show_shape(self.output.shape)}")
