"""Metrics, exact over a whole split."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal

from cltrain.engine import Tensor, argmax, equal
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.batch import Batch
from cltrain.spec.component import Component


def mean_of(sums: Mapping[str, Array]) -> float:
    """The result of what `Batch.average` began."""
    return float(sums["total"]) / float(sums["count"]) if sums["count"] else math.nan


class Metric(Component, kind="metric"):
    """Sums of any shape, added up on the device over all batches, and a last step on the host."""

    direction: ClassVar[Literal["min", "max"]] = "max"
    """Which way is better."""

    @property
    def label(self) -> str:
        """Its name in results."""
        return self.type_name

    @abstractmethod
    def build(self, batch: Batch) -> dict[str, Tensor]:
        """This batch's share of each sum."""

    def result(self, sums: Mapping[str, Array]) -> float:
        return mean_of(sums)


class Accuracy(Metric):
    """The share of labels whose class has the highest score."""

    known_as = ("acc", "categorical_accuracy", "sparse_categorical_accuracy")

    def build(self, batch: Batch) -> dict[str, Tensor]:
        batch.expect_class_scores()
        return batch.average(equal(argmax(batch.output), batch.target))
