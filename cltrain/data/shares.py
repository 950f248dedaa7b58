"""The part of each batch that one of several ranks takes."""

from dataclasses import replace

import numpy as np

from cltrain.data.epochs import Epochs
from cltrain.engine import State, Tensor, gather, iota, maximum, minimum, where
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.ranks import sum_over_ranks
from cltrain.engine.graph.traversal import topological


class Share:
    """A run of neighbouring samples. Where it lies is state, so that all ranks have one graph.

    So all shares have one size, too. If the batch does not divide, some end in the next rank's first sample,
    which weighs nothing there.
    """

    def __init__(self, state: State, name: str, whole: int, rank: int, ranks: int):
        self.size, self.is_padded = -(-whole // ranks), whole % ranks > 0
        self._whole, self._ranks, self._start = whole, ranks, rank * whole // ranks
        bounds = {f"share/{name}/first": self._start, f"share/{name}/end": (rank + 1) * whole // ranks}
        state.update(bounds)
        self.first, self._end = (state.tensors[key] for key in bounds)
        """Its place in the whole batch."""

    def of(self, epochs: Epochs, partners: int = 0) -> Epochs:
        """Each batch begins with so many `partners`, the samples before the share."""
        places = np.arange(self._start - partners, self._start + self.size) % self._whole

        def order(epoch: int) -> Array:
            batches = epochs.order(epoch)[: epochs.batches * self._whole].reshape(-1, self._whole)
            return batches[:, places].reshape(-1)

        return replace(epochs, batch_size=len(places), order=order)

    def partners(self, count: int) -> list[Tensor]:
        """Their places in the whole batch, whose first sample comes after its last."""
        return [(self.first + back % self._whole) % self._whole for back in range(-count, 0)]

    def places(self) -> Tensor:
        return self.first + iota(self.size)

    def is_own(self) -> Tensor:
        return self.places() < self._end

    def joined(self, values: Tensor) -> Tensor:
        """All ranks' values, in the order of the whole batch. A gradient reaches this rank's own."""
        places = iota(self._whole)
        own = ((places >= self.first) & (places < self._end)).reshape(-1, *(1,) * (values.ndim - 1))
        spread = gather(values, minimum(maximum(places - self.first, 0), self.size - 1))
        return sum_over_ranks(where(own, spread, 0)).astype(values.dtype)

    def counted(self, count: Tensor) -> Tensor:
        """Its sum over the ranks. One that no data decides saves a round trip in the middle of the step."""
        is_fixed = not any(node.op == "input" for node in topological([count]))
        return count * self._ranks if is_fixed else sum_over_ranks(count)
