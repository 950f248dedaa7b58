"""What every device offers: named arrays that outlive programs, and programs that update them."""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cltrain.engine.graph.dtypes import Array, DType, Shape, as_array, exact_half
from cltrain.engine.graph.ranks import Summing
from cltrain.engine.graph.tensor import Tensor, placeholder
from cltrain.engine.graph.traversal import Graph
from cltrain.errors import ShapeError

Amp = Literal["off", "bf16", "fp16"]
# A CPU trains a smaller model so quickly that 16 bits would save less time than their self-check takes.
FEWEST_CPU_HALF_FLOPS = 2e7


@dataclass(frozen=True)
class KernelTime:
    """One launch of a program, as measured."""

    name: str
    origins: tuple[str, ...]
    seconds: float
    flops: int
    bytes_moved: int


class Program(ABC):
    """A compiled function from a state's arrays to new values for some of them."""

    launches = 0
    """Kernel launches per call."""
    scratch_bytes = 0
    """Device memory that the program holds beside the state."""

    @abstractmethod
    def __call__(self) -> None:
        """Queues one run and returns; it waits only to keep the queue short."""

    def profile(self, runs: int = 10) -> list[KernelTime]:
        """Runs the program `runs` times and gives each launch's median time."""
        return []

    def sources(self) -> dict[str, str]:
        """The generated source of each launch, in order, by a name fit for a file."""
        return {}


class Staging:
    """Where new first rows for some of a state's arrays wait, so that they can arrive while programs run.

    `upload` and `commit` take turns, and may do so from different threads.
    """

    def __init__(self, state: State):
        self._state = state
        self._waiting: dict[str, Array] = {}

    def host_array(self, name: str) -> Array:
        """Memory to fill with all of an array's rows, for `send`. Ask for it anew after each `send`."""
        return np.empty(self._state.tensors[name].shape, self._state.tensors[name].dtype)

    def upload(self, arrays: Mapping[str, Any]) -> None:
        """Returns when the rows are on the device. The state is as it was."""
        self._upload({name: self._state._as_rows(name, 0, rows) for name, rows in arrays.items()})

    def commit(self) -> None:
        """Writes the uploaded rows after the programs queued so far, without waiting for those."""
        for name, rows in self._waiting.items():
            self._state._write(name, rows)

    def send(self, arrays: Mapping[str, Array]) -> None:
        """Uploads and commits what `host_array` gave, and need not wait for either."""
        self.upload(arrays)
        self.commit()

    def _upload(self, arrays: dict[str, Array]) -> None:
        self._waiting = arrays


class State(ABC):
    """Arrays on a device, by name. A name keeps the shape and type that it first had.

    Reading waits for the programs queued so far; writing takes effect after them.
    """

    def __init__(self, device: Device):
        self.device = device
        self._tensors: dict[str, Tensor] = {}

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        """A placeholder for each array."""
        return self._tensors

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors.values())

    @property
    def held_bytes(self) -> int:
        """With the scratch memory of its programs."""
        return self.nbytes

    @property
    def free_bytes(self) -> float:
        return (self.device.capacity_bytes or math.inf) - self.held_bytes

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __getitem__(self, name: str) -> Array:
        return self._read(name)

    def __setitem__(self, name: str, value: Any) -> None:
        array, dtype = as_array(value)
        self.declare(name, array.shape, dtype)
        self._write(name, array)

    def update(self, arrays: Mapping[str, Any]) -> None:
        for name, value in arrays.items():
            self[name] = value

    def put_rounded(self, name: str, value: Array, half: DType) -> None:
        """Private, for an array that only programs read, and round to `half` at once: it may be kept so."""
        self[name] = value

    def put_exact(self, name: str, value: Array) -> None:
        """Private, for floats that only programs read. A matrix gets 16 bits if that loses nothing."""
        if value.ndim > 1 and (half := exact_half(value)):
            self.put_rounded(name, value, half)
        else:
            self[name] = value

    def write_rows(self, name: str, first_row: int, rows: Any) -> None:
        """Replaces a part of an array, along axis 0."""
        self._write(name, self._as_rows(name, first_row, rows), first_row)

    def copy_rows(self, source: str, destination: str, first_row: int, count: int) -> None:
        """Private. The first rows of one array replace a part of another, after the queued programs."""
        self.write_rows(destination, first_row, self[source][:count])

    def staging(self, names: Sequence[str]) -> Staging:
        return Staging(self)

    def _as_rows(self, name: str, first_row: int, rows: Any) -> Array:
        (array, dtype), held = as_array(rows), self._tensors[name]
        if (array.shape[1:], dtype) != (held.shape[1:], held.dtype) or not (
            0 <= first_row <= held.shape[0] - len(array)
        ):
            found = f"{dtype} {array.shape} at row {first_row}"
            raise ShapeError(f"'{name}' holds {held.dtype} {held.shape}, and cannot take {found}")
        return array

    def declare(self, name: str, shape: Shape, dtype: DType = "float32") -> None:
        """Makes an array of zeros, unless it exists."""
        if name not in self._tensors:
            tensor = placeholder(name, shape, dtype)
            self._allocate(name, tensor)
            self._tensors[name] = tensor
        held = self._tensors[name]
        if (held.shape, held.dtype) != (tuple(shape), dtype):
            raise ShapeError(f"'{name}' holds {held.dtype} {held.shape}, and cannot take {dtype} {shape}")

    def wait(self) -> None:  # noqa: B027
        """Returns when all queued work is done."""

    def compiling(self) -> AbstractContextManager[None]:
        """Private. The programs made inside are built together, and can be called once it has ended."""
        return nullcontext()

    @abstractmethod
    def compile(self, graph: Graph, summing: Summing | None = None) -> Program: ...

    @abstractmethod
    def _allocate(self, name: str, tensor: Tensor) -> None: ...

    @abstractmethod
    def _read(self, name: str) -> Array: ...

    @abstractmethod
    def _write(self, name: str, array: Array, first_row: int = 0) -> None: ...


class Device(ABC):
    name: str
    kind: Literal["gpu", "cpu", "numpy"]
    memory_bytes: int | None = None
    """None where it computes in the host's own memory."""
    capacity_bytes: int | None = None
    """The most that a state and its programs may hold, if the device says."""

    @property
    def cpu_vector_width(self) -> int:
        """Private. The floats in a vector register, where it runs the schedules for CPUs; else 0."""
        return 0

    @abstractmethod
    def state(self) -> State:
        """A new, empty state on this device."""

    def dry_run(self) -> Device:
        """A device on which to learn a state's `held_bytes`, if possible without holding them."""
        return self

    def most_per_array(self, part: Tensor) -> int:
        """How many of these one array can hold."""
        return sys.maxsize

    def fastest_amp(self) -> Amp:
        """What `amp: auto` means here."""
        return "off"

    def amp_for(self, flops: float) -> Amp:
        """The same, for a model whose products take so many operations for one sample."""
        return "off" if self.kind == "cpu" and flops < FEWEST_CPU_HALF_FLOPS else self.fastest_amp()
