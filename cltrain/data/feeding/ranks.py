"""The processes that train one model together, and the part of each batch that each one takes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import numpy as np

from cltrain.data.feeding.epochs import Epochs
from cltrain.engine import State, Tensor, gather, iota, maximum, minimum, where
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.ranks import Summing, sum_over_ranks
from cltrain.engine.graph.traversal import topological

Value = TypeVar("Value")


class Ranks:
    """This class talks to nobody: it serves a process that is alone, and dry runs of one that is not.

    All ranks must make the same calls in the same order. Any call raises if another rank has failed.
    """

    def __init__(self, rank: int = 0, count: int = 1):
        self.rank, self.count = rank, count
        self.leads = rank == 0
        """Only the lead prints and writes."""
        self.signal: int | None = None
        """Why the ranks should stop. All learn of it in the same call."""

    @property
    def summing(self) -> Summing | None:
        """For `jit`."""
        return self.add_up if self.count > 1 else None

    def dry_run(self) -> "Ranks":
        return Ranks(self.rank, self.count)

    def choose_device(self, choice: str | int) -> str | int:
        """This rank's, where the config has `choice`."""
        return choice

    def ask_to_stop(self, signal: int) -> None:
        """Needs no other rank, and may be called from a signal's handler."""

    def meet(self) -> None:
        """Returns when all have come."""

    def add_up(self, array: Array) -> None:
        """In place."""

    def copy_from_lead(self, array: Array) -> None:
        """In place."""

    def from_lead(self, value: Value) -> Value:
        return value

    def from_all(self, value: Value) -> list[Value]:
        return [value]

    def to_lead(self, value: Value) -> list[Value]:
        """Empty on the other ranks."""
        return [value]

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        """For work that fills a cache: one rank of each machine goes first. It must not call on the ranks."""
        yield


ALONE = Ranks()


class Shard:
    """One rank's part of each batch: a run of neighbouring samples.

    All ranks have one graph, so where it lies is state, and all shards have one size. If the batch does not
    divide, some end in the next rank's first sample, which weighs nothing there.
    """

    def __init__(self, state: State, name: str, whole: int, rank: int, ranks: int):
        self.size, self.is_padded = -(-whole // ranks), whole % ranks > 0
        self._whole, self._ranks, self._start = whole, ranks, rank * whole // ranks
        bounds = {f"shard/{name}/first": self._start, f"shard/{name}/end": (rank + 1) * whole // ranks}
        state.update(bounds)
        self.first, self._end = (state.tensors[key] for key in bounds)
        """Its place in the whole batch."""

    def of(self, epochs: Epochs, partners: int = 0) -> Epochs:
        """Each batch begins with so many `partners`, the samples before the shard."""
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
