"""Splits on the device in their raw type, whole or a window at a time, and the batches gathered from them.

Both ways build the same graph, so they give the same bits.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from typing import Literal

import numpy as np

from cltrain.data.feeding.epochs import Epochs, Lengths
from cltrain.data.samples import Samples
from cltrain.data.windows import Windows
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
        self._worker = ThreadPoolExecutor(1, "cltrain-stream")
        self._order = lru_cache(1)(epochs.order)
        self._windows_per_epoch = math.ceil(epochs.batches / window)
        self._held: int | None = None  # The window in the state, counted over all epochs.
        self._coming: dict[int, Future[Staging]] = {}

    def load(self, epoch: int, position: int) -> None:
        """Has this batch in the state by the time that the next program runs."""
        number = epoch * self._windows_per_epoch + position // self._window
        if number == self._held:
            return
        if number - 1 != self._held:
            stagings = enumerate(self._stagings, number)
            self._coming = {n: self._worker.submit(self._upload, each, n) for n, each in stagings}
        staging = self._coming[number].result()
        staging.commit()
        del self._coming[number]
        self._coming[number + _STAGINGS] = self._worker.submit(self._upload, staging, number + _STAGINGS)
        self._held = number

    def refill(self, arrays: Mapping[str, Array]) -> None:
        """What was read ahead is read again."""
        self._arrays, self._held = {**self._arrays, **arrays}, None

    def _upload(self, staging: Staging, number: int) -> Staging:
        (epoch, place), size = divmod(number, self._windows_per_epoch), self._epochs.batch_size
        rows = self._order(epoch)[: self._epochs.batches * size][place * self._window * size :]
        staging.upload({name: array[rows[: self._window * size]] for name, array in self._arrays.items()})
        return staging


WINDOW_BYTES = 2**24
"""Enough that a window's hand-over costs a step little, and that the bus runs at full speed."""
RESIDENT_SHARE = 0.25
"""Of a GPU's memory, for all splits together. The rest is the model's."""
RESIDENT_HOST_BYTES = 2**29
"""Where the device's memory is the host's, streaming costs next to nothing and saves a copy."""
_PREFIX, _STARTS = "data/", "/starts"


class Feed:
    """A split's batches, under a name in a state."""

    def __init__(
        self, state: State, name: str, split: Samples[Array], epochs: Epochs, stream: Streaming = "auto"
    ):
        self.batch_size, self.steps_per_epoch = epochs.batch_size, epochs.batches
        self._state, self._epochs, self.next_batch = state, epochs, 0
        self._bucket_order = epochs.bucket_order and lru_cache(1)(epochs.bucket_order)
        self._order = f"{_PREFIX}{name}/order"
        arrays = {f"{_PREFIX}{name}/{number}": each for number, each in enumerate(split.arrays())}
        keys = {id(each): key for key, each in arrays.items()}
        self._keys = replace(split, origins=None).map(lambda each: keys[id(each)])
        rows = {key: placeholder(key, each.shape[1:], as_array(each[:1])[1]) for key, each in arrays.items()}
        most_rows = min(map(state.device.most_per_array, rows.values()))
        row_bytes = sum(row.nbytes for row in rows.values())
        whole = _resident(arrays)
        parts = {key: placeholder(key, each.shape[1:], as_array(each[:1])[1]) for key, each in whole.items()}
        fits = all(len(whole[key]) <= state.device.most_per_array(part) for key, part in parts.items())
        has_room = fits and sum(len(whole[key]) * part.nbytes for key, part in parts.items()) <= self._room()
        self.streams = not has_room if stream == "auto" else stream
        if not self.streams and not fits:
            raise InputError(
                f"the {name} split has {len(split):,} samples, and {state.device.name} can hold "
                f"{most_rows:,} of them in one piece. Set data.stream to auto."
            )
        window = min(min(WINDOW_BYTES // row_bytes, most_rows) // self.batch_size, epochs.batches) or 1
        for key, row in (rows if self.streams else parts).items():
            state.declare(
                key, (window * self.batch_size if self.streams else len(whole[key]), *row.shape), row.dtype
            )
        self._lengths = {
            k: x.shape[1] for k, x in arrays.items() if isinstance(x, Windows) and not self.streams
        }
        self._stream = Stream(state, arrays, epochs, window) if self.streams else None
        self.staged_bytes = _STAGINGS * window * self.batch_size * row_bytes if self.streams else 0
        if self.streams:
            state[self._order] = np.arange(epochs.batches * self.batch_size) % (window * self.batch_size)
        else:
            self._upload(whole)
            self.use_order(self.order(0))

    def refill(self, name: str, values: Array) -> None:
        """Replaces one input of all samples, between two passes."""
        arrays = {self._keys.inputs[name]: values}
        if self._stream:
            self._stream.refill(arrays)
        else:
            self._upload(arrays)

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

        def gathered(key: str) -> Tensor:
            if key not in self._lengths:
                return gather(tensors[key], rows)
            return gather(
                tensors[key], gather(tensors[key + _STARTS], rows)[:, None] + iota(self._lengths[key])
            )

        batch = self._keys.map(gathered)
        cut = {name: batch.inputs[name][:, :length] for name, length in lengths.items()}
        return replace(batch, inputs={**batch.inputs, **cut})

    def feeding(self, compile: Callable[[Lengths], Program], first_batch: Callable[[], int]) -> Program:
        """A program that takes the next batch at each call. `first_batch` is asked at the first."""
        programs = [compile(lengths) for lengths in self._epochs.buckets]
        return _Fed(self, programs, first_batch) if self.streams or programs[1:] else programs[0]

    def advance(self) -> int:
        """Makes the next batch ready, and gives its place among the buckets."""
        epoch, position = divmod(self.next_batch, self._epochs.batches)
        if self._stream:
            self._stream.load(epoch, position)
        self.next_batch += 1
        return self._bucket_order(epoch)[position] if self._bucket_order else 0

    def rewind(self) -> None:
        """Leaves an unfinished pass behind."""
        self.next_batch += -self.next_batch % self._epochs.batches

    def _room(self) -> int:
        memory, tensors = self._state.device.memory_bytes, self._state.tensors
        held = sum(tensor.nbytes for name, tensor in tensors.items() if name.startswith(_PREFIX))
        return (RESIDENT_HOST_BYTES if memory is None else int(memory * RESIDENT_SHARE)) - held

    def _upload(self, arrays: Mapping[str, Array]) -> None:
        """In parts, since a device may have more memory than its host."""
        for name, array in arrays.items():
            rows = math.ceil(WINDOW_BYTES * len(array) / array.nbytes)
            for start in range(0, len(array), rows):
                self._state.write_rows(name, start, array[start : start + rows])


def _resident(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """What a device holds of a whole split. Of a series' overlapping windows, that is each step once."""
    held = dict(arrays)
    for key, each in arrays.items():
        if isinstance(each, Windows):
            held |= {key: each.steps, key + _STARTS: each.starts.astype(np.int32)}
    return held


class _Fed(Program):
    """Follows the batches on the host. Its figures and sources are those of the longest bucket."""

    def __init__(self, feed: Feed, programs: Sequence[Program], first_batch: Callable[[], int]):
        self._feed, self._programs, self._first_batch, self._begun = feed, programs, first_batch, False
        self.launches = programs[-1].launches
        self.scratch_bytes = sum(each.scratch_bytes for each in programs) + feed.staged_bytes

    def __call__(self) -> None:
        if not self._begun:
            self._feed.next_batch, self._begun = self._first_batch(), True
        self._programs[self._feed.advance()]()

    def profile(self, runs: int = 10) -> list[KernelTime]:
        self._begun = False
        return self._programs[-1].profile(runs)

    def sources(self) -> dict[str, str]:
        return self._programs[-1].sources()
