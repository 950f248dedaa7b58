"""The base of all losses."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from pydantic import PositiveFloat

from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.batch import KIND_NAMES, Batch, TargetKind, mean_of
from cltrain.spec.component import Component


class Loss(Component, kind="loss"):
    """A total over a count. Both add up over batches, so the loss of a whole split is exact."""

    accepts: ClassVar[tuple[TargetKind, ...]] = tuple(KIND_NAMES)
    """The kinds of target that it can judge."""
    takes_logits: ClassVar[bool] = False
    """If so, it is given the input of a final softmax, log_softmax or sigmoid."""

    loss_weight: PositiveFloat = 1.0
    """Its factor in a list of losses."""

    @abstractmethod
    def build(self, batch: Batch) -> dict[str, Tensor]:
        """The scalars `total` and `count`: for a plain mean, `batch.average(values)`."""

    def result(self, sums: Mapping[str, Array]) -> float:
        return mean_of(sums)
