"""Splits on the device in their raw type, whole or a window at a time, and the batches gathered from them.

Both ways build the same graph, so they give the same bits.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from cltrain.data.epochs import Epochs
from cltrain.data.section import Streaming
from cltrain.data.splits import Split
from cltrain.data.stream import Stream
from cltrain.engine import Program, State, Tensor, gather, iota
from cltrain.engine.backend import KernelTime
from cltrain.engine.graph.dtypes import Array, as_array
from cltrain.engine.graph.tensor import placeholder
from cltrain.errors import InputError

WINDOW_BYTES = 2**24
"""Enough that a window's hand-over costs a step little, and that the bus runs at full speed."""
RESIDENT_SHARE = 0.25
"""Of a GPU's memory, for all splits together. The rest is the model's."""
RESIDENT_HOST_BYTES = 2**29
"""Where the device's memory is the host's, streaming costs next to nothing and saves a copy."""
_PREFIX = "data/"


class Feed:
    """A split's batches, under a name in a state."""

    def __init__(self, state: State, name: str, split: Split, epochs: Epochs, stream: Streaming = "auto"):
        self.batch_size, self.steps_per_epoch = epochs.batch_size, epochs.batches
        self._state, self._epochs = state, epochs
        self._order, self._inputs = f"{_PREFIX}{name}/order", f"{_PREFIX}{name}/inputs"
        self._targets = self._inputs if split.targets is None else f"{_PREFIX}{name}/targets"
        arrays = {self._inputs: split.inputs, self._targets: split.wanted}
        rows = {key: placeholder(key, each.shape[1:], as_array(each[:1])[1]) for key, each in arrays.items()}
        most_rows = min(map(state.device.most_per_array, rows.values()))
        row_bytes = sum(row.nbytes for row in rows.values())
        self.streams = len(split) > min(most_rows, self._room() // row_bytes) if stream == "auto" else stream
        if not self.streams and len(split) > most_rows:
            raise InputError(
                f"the {name} split has {len(split):,} samples, and {state.device.name} can hold "
                f"{most_rows:,} of them in one piece. Set data.stream to auto."
            )
        window = min(min(WINDOW_BYTES // row_bytes, most_rows) // self.batch_size, epochs.batches) or 1
        for key, row in rows.items():
            state.declare(
                key, (window * self.batch_size if self.streams else len(split), *row.shape), row.dtype
            )
        self._stream = Stream(state, arrays, epochs, window) if self.streams else None
        if self.streams:
            state[self._order] = np.arange(epochs.batches * self.batch_size) % (window * self.batch_size)
        else:
            self._upload(arrays, math.ceil(WINDOW_BYTES / row_bytes))
            self.use_order(self.order(0))

    def order(self, epoch: int) -> Array:
        """Touches no device, so it may be worked out ahead in another thread."""
        return self._epochs.order(epoch)

    def use_order(self, order: Array) -> None:
        """Before each epoch. A stream reads ahead of that, and so asks for each order itself."""
        if not self.streams:
            self._state[self._order] = order

    def batch(self, tensors: Mapping[str, Tensor], position: Tensor) -> tuple[Tensor, Tensor]:
        """The raw inputs and targets at this position in the epoch."""
        rows = gather(tensors[self._order], position * self.batch_size + iota(self.batch_size))
        return gather(tensors[self._inputs], rows), gather(tensors[self._targets], rows)

    def feeding(self, program: Program, first_batch: Callable[[], int]) -> Program:
        """The program, with the next batch in place at each call. `first_batch` is asked at the first."""
        return _Streamed(program, self._stream, first_batch) if self._stream else program

    def rewind(self) -> None:
        """Leaves an unfinished pass behind."""
        if self._stream:
            self._stream.finish_epoch()

    def _room(self) -> int:
        memory, tensors = self._state.device.memory_bytes, self._state.tensors
        held = sum(tensor.nbytes for name, tensor in tensors.items() if name.startswith(_PREFIX))
        return (RESIDENT_HOST_BYTES if memory is None else int(memory * RESIDENT_SHARE)) - held

    def _upload(self, arrays: Mapping[str, Array], rows: int) -> None:
        """In parts, since a device may have more memory than its host."""
        for name, array in arrays.items():
            for start in range(0, len(array), rows):
                self._state.write_rows(name, start, array[start : start + rows])


class _Streamed(Program):
    def __init__(self, program: Program, stream: Stream, first_batch: Callable[[], int]):
        self._program, self._stream, self._first_batch, self._begun = program, stream, first_batch, False
        self.launches, self.scratch_bytes = program.launches, program.scratch_bytes + stream.staged_bytes

    def __call__(self) -> None:
        if not self._begun:
            self._stream.seek(self._first_batch())
            self._begun = True
        self._stream.advance()
        self._program()

    def profile(self, runs: int = 10) -> list[KernelTime]:
        self._begun = False
        return self._program.profile(runs)

    def sources(self) -> dict[str, str]:
        return self._program.sources()
