"""Moves a window of batches over a split that does not fit on the device."""

from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count

from cltrain.data.epochs import Epochs
from cltrain.engine import State
from cltrain.engine.backend import Staging
from cltrain.engine.graph.dtypes import Array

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
