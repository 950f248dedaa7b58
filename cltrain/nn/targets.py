"""What a model's targets are, as losses and metrics need to know it."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from cltrain.engine import Tensor

TargetKind = Literal["classes", "soft", "multi_label", "values"]
"""Class numbers; or, in the output's shape, class probabilities, a 0 or 1 for each label, or any numbers."""

CLASSIFYING: tuple[TargetKind, ...] = ("classes", "soft", "multi_label")
KIND_NAMES: dict[TargetKind, str] = {
    "classes": "classes",
    "soft": "class probabilities",
    "multi_label": "multi-label targets",
    "values": "regression targets",
}


@dataclass(frozen=True)
class Units:
    """A target is the network's output times `scale` plus `offset`, along the last axis."""

    offset: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)

    def to_target(self, output: Tensor) -> Tensor:
        return output if self == Units() else output * np.array(self.scale) + np.array(self.offset)

    def to_output(self, target: Tensor) -> Tensor:
        return target if self == Units() else (target - np.array(self.offset)) * (1 / np.array(self.scale))


@dataclass(frozen=True)
class Targets:
    kind: TargetKind = "classes"
    classes: tuple[str, ...] = ()
    """The names of the classes or labels that the model tells apart."""
    ignored: int | None = None
    """The data's number for a class that has no output, and counts in no loss or metric."""
    one_vs_rest: bool = False
    """Whether classes have a sigmoid each instead of one softmax."""
    units: Units = field(default_factory=Units)
    mean: tuple[float, ...] = (0.0,)
    """Of regression targets. Sums of squares are taken around it, so that they survive a large one."""

    @property
    def has_two_classes(self) -> bool:
        return self.kind in ("classes", "soft") and len(self.classes) == 2
