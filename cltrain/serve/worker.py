"""The thread that has the device: it compiles, and then runs batches of whatever waits, with no delay."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

from cltrain.engine import Device

Item = TypeVar("Item")


class Worker(ABC, Generic[Item]):
    def __init__(self, device: Device):
        self.device = device
        self.ready: Future[None] = Future()
        """Done once every program is compiled."""
        self._waiting, self._changed, self._is_closed = list[Item](), threading.Condition(), False
        self._thread = threading.Thread(target=self._work, name="cltrain-batcher", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Finishes what is waiting."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    @abstractmethod
    def _compile(self) -> None:
        """Each program also runs once, since some drivers finish compiling only then."""

    @abstractmethod
    def _next_batch(self) -> list[Item]:
        """Chooses among the waiting items, and removes those that need no later batch."""

    @abstractmethod
    def _run(self, batch: Sequence[Item]) -> None: ...

    @abstractmethod
    def _fail(self, item: Item, error: Exception) -> None: ...

    def _put(self, item: Item) -> None:
        with self._changed:
            self._waiting.append(item)
            self._changed.notify()

    def _work(self) -> None:
        try:
            self._compile()
        except BaseException as error:
            self.ready.set_exception(error)
            return
        if not self._is_closed:
            self.ready.set_result(None)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                if not self._waiting:
                    return
                batch = self._next_batch()
            if batch:
                self._attempt(batch)

    def _attempt(self, batch: Sequence[Item]) -> None:
        try:
            self._run(batch)
        except Exception as error:
            if len(batch) == 1:
                self._fail(batch[0], error)
            for item in batch if len(batch) > 1 else ():  # So that only the one at fault fails.
                self._attempt([item])
