"""Splits that live on the device in their raw type, and the batches that programs gather from them."""

from collections.abc import Mapping

from cltrain.data.splits import Split, epoch_order
from cltrain.engine import State, Tensor, gather, iota
from cltrain.engine.graph.dtypes import Array

_ORDER = "data/order"


class ResidentSplit:
    """A split in a state, under a name."""

    def __init__(self, state: State, name: str, split: Split):
        self._inputs = f"data/{name}/inputs"
        self._targets = self._inputs if split.targets is None else f"data/{name}/targets"
        state.update({self._inputs: split.inputs, self._targets: split.wanted})

    def take(self, tensors: Mapping[str, Tensor], rows: Tensor) -> tuple[Tensor, Tensor]:
        """Raw inputs and targets. A row past the end gives the last sample again."""
        return gather(tensors[self._inputs], rows), gather(tensors[self._targets], rows)


class TrainingFeed:
    """Whole batches, in an order that is replaced for each epoch."""

    def __init__(self, state: State, split: Split, batch_size: int, seed: int, shuffle: bool):
        self.batch_size = min(batch_size, len(split))
        self.steps_per_epoch = len(split) // self.batch_size
        self._state, self._samples, self._seed, self._shuffle = state, len(split), seed, shuffle
        self._resident = ResidentSplit(state, "train", split)
        self.use_order(self.order(0))

    def order(self, epoch: int) -> Array:
        """Touches no device, so it may be worked out ahead in another thread."""
        return epoch_order(self._samples, self._seed, epoch, self._shuffle)

    def use_order(self, order: Array) -> None:
        self._state[_ORDER] = order

    def batch(self, tensors: Mapping[str, Tensor], position: Tensor) -> tuple[Tensor, Tensor]:
        """The raw batch at this position in the epoch."""
        rows = gather(tensors[_ORDER], position * self.batch_size + iota(self.batch_size))
        return self._resident.take(tensors, rows)
