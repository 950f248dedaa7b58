"""The base of all metrics."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal

from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.batch import KIND_NAMES, Batch, TargetKind, mean_of
from cltrain.spec.component import Component

PREDICTIONS = "predictions"
"""Rows that a metric keeps under this name pass through the task's `finish`."""


class Metric(Component, kind="metric"):
    """Sums of any shape, added up on the device over all batches, and a last step on the host.

    A batch's output holds logits for a classifier, and values in the target's units for regression.
    """

    accepts: ClassVar[tuple[TargetKind, ...]] = tuple(KIND_NAMES)
    """The kinds of target that it can judge."""
    direction: ClassVar[Literal["min", "max"]] = "max"
    """Which way is better."""
    degree: ClassVar[int | None] = None
    """For a metric of errors alone, the power of the target's unit in it. It then keeps float64's digits."""
    keeps_rows: ClassVar[bool] = False
    """If so, `build` gives a row for each sample and `result` gets them all. Training batches skip it."""

    @property
    def label(self) -> str:
        """Its name in results."""
        return self.type_name

    @abstractmethod
    def build(self, batch: Batch) -> dict[str, Tensor]:
        """This batch's share of each sum."""

    def result(self, sums: Mapping[str, Array]) -> float:
        return mean_of(sums)
