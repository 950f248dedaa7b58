"""Splits on the device in their raw type, whole or a window at a time, and the batches gathered from them.

Both ways build the same graph, so they give the same bits.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, count, islice, repeat
from typing import Literal

import numpy as np

from cltrain.data.feeding.epochs import Epochs, Lengths
from cltrain.data.samples import Samples
from cltrain.engine import Program, State, Tensor, gather, iota
from cltrain.engine.backend import KernelTime, Staging
from cltrain.engine.graph.dtypes import Array, as_array
from cltrain.engine.graph.tensor import placeholder
from cltrain.errors import InputError

Streaming = bool | Literal["auto"]
_STAGINGS = 2


class Stream:
    """A thread reads and uploads the next two windows while the device works on the present one.

    Batch `n` of an epoch lies at place `n % window` of the state's arrays.
    """

    def __init__(self, state: State, arrays: Mapping[str, Array], epochs: Epochs, window: int):
        self._arrays, self._epochs, self._window = arrays, epochs, window
        self._stagings = [state.staging(list(arrays)) for _ in range(_STAGINGS)]
        self.staged_bytes = _STAGINGS * sum(state.tensors[name].nbytes for name in arrays)
        self._worker = ThreadPoolExecutor(1, "cltrain-stream")
        self._coming: deque[Future[Staging]] = deque()
        self._next_batch: int | None = None
        self._in_window = False

    def seek(self, batch: int) -> None:
        """Makes this batch, counted over all epochs, the next."""
        if batch == self._next_batch:
            return
        self._next_batch, self._in_window = batch, False
        self._rows = self._windows_from(batch)
        self._coming = deque(self._worker.submit(self._load, each, self._rows) for each in self._stagings)

    def finish_epoch(self) -> None:
        batch = self._next_batch or 0
        self.seek(batch + -batch % self._epochs.batches)

    def advance(self) -> None:
        """Has the next batch in the state by the time that the next program runs."""
        assert self._next_batch is not None
        if not self._in_window or self._next_batch % self._epochs.batches % self._window == 0:
            staging = self._coming[0].result()
            staging.commit()
            self._coming.popleft()
            self._coming.append(self._worker.submit(self._load, staging, self._rows))
        self._next_batch, self._in_window = self._next_batch + 1, True

    def _windows_from(self, batch: int) -> Iterator[Array]:
        epochs, size = self._epochs, self._window * self._epochs.batch_size
        first_epoch, place = divmod(batch, epochs.batches)
        first_row = place // self._window * size
        for epoch in count(first_epoch):
            order = epochs.order(epoch)[: epochs.batches * epochs.batch_size]
            yield from (order[start : start + size] for start in range(first_row, len(order), size))
            first_row = 0

    def _load(self, staging: Staging, windows: Iterator[Array]) -> Staging:
        rows = next(windows)
        staging.upload({name: array[rows] for name, array in self._arrays.items()})
        return staging


WINDOW_BYTES = 2**24
"""Enough that a window's hand-over costs a step little, and that the bus runs at full speed."""
RESIDENT_SHARE = 0.25
"""Of a GPU's memory, for all splits together. The rest is the model's."""
RESIDENT_HOST_BYTES = 2**29
"""Where the device's memory is the host's, streaming costs next to nothing and saves a copy."""
_PREFIX = "data/"


class Feed:
    """A split's batches, under a name in a state."""

    def __init__(
        self, state: State, name: str, split: Samples[Array], epochs: Epochs, stream: Streaming = "auto"
    ):
        self.batch_size, self.steps_per_epoch = epochs.batch_size, epochs.batches
        self._state, self._epochs = state, epochs
        self._order = f"{_PREFIX}{name}/order"
        arrays = {f"{_PREFIX}{name}/{number}": each for number, each in enumerate(split.arrays())}
        keys = {id(each): key for key, each in arrays.items()}
        self._keys = replace(split, origins=None).map(lambda each: keys[id(each)])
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

    def batch(self, tensors: Mapping[str, Tensor], position: Tensor, lengths: Lengths) -> Samples[Tensor]:
        """The raw samples at this position in the epoch."""
        rows = gather(tensors[self._order], position * self.batch_size + iota(self.batch_size))
        batch = self._keys.map(lambda key: gather(tensors[key], rows))
        cut = {name: batch.inputs[name][:, :length] for name, length in lengths.items()}
        return replace(batch, inputs={**batch.inputs, **cut})

    def feeding(self, compile: Callable[[Lengths], Program], first_batch: Callable[[], int]) -> Program:
        """A program that takes the next batch at each call. `first_batch` is asked at the first."""
        programs = [compile(lengths) for lengths in self._epochs.buckets]
        if self._stream or len(programs) > 1:
            return _Fed(programs, self._epochs, self._stream, first_batch)
        return programs[0]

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


class _Fed(Program):
    """Follows the batches on the host. Its figures and sources are those of the longest bucket."""

    def __init__(
        self,
        programs: Sequence[Program],
        epochs: Epochs,
        stream: Stream | None,
        first_batch: Callable[[], int],
    ):
        self._programs, self._epochs, self._stream, self._first_batch = programs, epochs, stream, first_batch
        self._coming: Iterator[Program] | None = None
        self.launches = programs[-1].launches
        self.scratch_bytes = sum(each.scratch_bytes for each in programs) + (
            stream.staged_bytes if stream else 0
        )

    def __call__(self) -> None:
        self._coming = self._coming or self._programs_from(self._first_batch())
        program = next(self._coming)
        if self._stream:
            self._stream.advance()
        program()

    def _programs_from(self, batch: int) -> Iterator[Program]:
        if self._stream:
            self._stream.seek(batch)
        if (order := self._epochs.bucket_order) is None:
            return repeat(self._programs[0])
        first_epoch, done = divmod(batch, self._epochs.batches)
        places = chain.from_iterable(order(epoch).tolist() for epoch in count(first_epoch))
        return (self._programs[place] for place in islice(places, done, None))

    def profile(self, runs: int = 10) -> list[KernelTime]:
        self._coming = None
        return self._programs[-1].profile(runs)

    def sources(self) -> dict[str, str]:
        return self._programs[-1].sources()
