"""Ranks that talk through MPI.

A rank that waits inside a blocking MPI call holds a core, hears no signal, and never learns that the rank it
waits for has failed. So every exchange begins with a handshake, polled with short sleeps, which says
what comes next, whether anyone has failed, and whether anyone was asked to stop.
"""

import math
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from cltrain.data.feeding.ranks import Ranks, Value
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError, RunError
from cltrain.training.ranks import environment

_SPIN_SECONDS, _MAX_SLEEP = 3e-4, 5e-3
_SLEEP_FRACTION = 0.02
"""Each sleep lasts this fraction of the time waited so far, which bounds the delay that it adds."""
_yield_cpu = getattr(os, "sched_yield", lambda: time.sleep(0))


class MpiRanks(Ranks):
    def __init__(self, mpi: Any, devices: Sequence[str] = ()):
        """`mpi` is mpi4py's module. `devices` are those of each machine's ranks, in order."""
        self._mpi, self._world, self._devices = mpi, mpi.COMM_WORLD, devices
        super().__init__(self._world.rank, self._world.size)
        machine = self._world.Split_type(mpi.COMM_TYPE_SHARED, key=self.rank)
        self._local_rank = machine.rank
        self.name = f"rank {self.rank} on {mpi.Get_processor_name()}"
        self._has_failed = False  # And all ranks know of it.
        self._stop_signal = 0
        self._lock = threading.Lock()  # A step that fails may leave a bucket on its way.
        self._sent, self._received = np.zeros(4, np.int64), np.zeros(4, np.int64)
        environment.share_cores(machine.allgather(environment.own_cores()), self._local_rank)

    def choose_device(self, choice: str | int) -> str | int:
        if self._devices:
            return self._devices[self._local_rank % len(self._devices)]
        return environment.device_by_rank(choice, self._local_rank)

    def ask_to_stop(self, signal: int) -> None:
        self._stop_signal = self._stop_signal or int(signal)

    def meet(self) -> None:
        self._exchange("meet")

    def add_up(self, array: Array) -> None:
        self._exchange(f"sum {array.nbytes}", lambda: self._world.Allreduce(self._mpi.IN_PLACE, array))

    def copy_from_lead(self, array: Array) -> None:
        self._exchange(f"copy {array.nbytes}", lambda: self._world.Bcast(array))

    def from_lead(self, value: Value) -> Value:
        sent = self._exchange("from lead", lambda: self._world.bcast(value))
        return value if self.leads else sent

    def from_all(self, value: Value) -> list[Value]:
        return self._exchange("from all", lambda: self._world.allgather(value))

    def to_lead(self, value: Value) -> list[Value]:
        return self._exchange("to lead", lambda: self._world.gather(value)) or []

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        if self._local_rank:
            self.meet()
        yield
        if not self._local_rank:
            self.meet()

    def finish(self) -> None:
        """Raises if another rank fails before it has finished too."""
        self._exchange("finish")

    def fail(self, message: str, is_mistake: bool, patience: float) -> bool:
        """Makes the other ranks' next call raise. False if they have not all come within `patience`."""
        with self._lock:
            if not self._has_failed:
                if not self._handshake((1, 0, 0, 0), patience):
                    return False
                self._has_failed = True
                self._world.allgather((InputError if is_mistake else RunError)(f"{self.name}: {message}"))
        # A launcher may kill all ranks when one ends, and the lead may be saving still.
        return _wait(self._world.Ibarrier())

    def abort(self, status: int) -> NoReturn:
        """Kills all ranks. We have said why, so the library need not."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        self._world.Abort(status)
        os._exit(status)

    def _exchange(self, purpose: str, collective: Callable[[], Any] = lambda: None) -> Any:
        with self._lock:
            if self._has_failed:
                raise RunError("a rank has failed.")
            topic = zlib.crc32(purpose.encode())
            self._handshake((0, self._stop_signal, topic, -topic))
            failed, signal, highest, lowest = self._received.tolist()
            self.signal = self.signal or signal or None
            self._has_failed = failed > 0 or highest != -lowest
            if failed:
                raise next(filter(None, self._world.allgather(None)))
            if self._has_failed:
                raise RunError("the ranks are out of step. Give all the same command, cltrain and plug-ins.")
            return collective()

    def _handshake(self, header: tuple[int, int, int, int], patience: float = math.inf) -> bool:
        self._sent[:] = header
        return _wait(self._world.Iallreduce(self._sent, self._received, self._mpi.MAX), patience)


def _wait(request: Any, patience: float = math.inf) -> bool:
    began = time.perf_counter()
    while not request.Test():
        waited = time.perf_counter() - began
        if waited > patience:
            return False
        if waited < _SPIN_SECONDS:
            _yield_cpu()
        else:
            time.sleep(min(waited * _SLEEP_FRACTION, _MAX_SLEEP))
    return True
