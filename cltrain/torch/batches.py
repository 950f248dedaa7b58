"""The arguments of a call: their signature, and their way to the device."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np
import torch

from cltrain.engine import State
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import Tensor, placeholder
from cltrain.engine.graph.traversal import Graph, topological
from cltrain.errors import InputError
from cltrain.interop.onnx import Order, in_order
from cltrain.interop.onnx.importer.values import Permuted, channels_last
from cltrain.threads import thread_count
from cltrain.torch.operators.rules import engine_type
from cltrain.torch.trace import SEED, Trace

# One core copies a large batch more slowly than a GPU trains on it. PyTorch's own threads would all wait for
# any that shares its core with a data loader.
_THREADS, _BYTES_PER_THREAD = min(thread_count(), 8), 2**21
_copiers = ThreadPoolExecutor(_THREADS, "cltrain-worker")


def _copy(target: Array, source: Array) -> None:
    if source.dtype == np.int64 and not -(2**31) <= source.min() <= source.max() < 2**31:
        raise InputError("the batch holds integers that do not fit in 32 bits.")
    target[:] = source


def _order(tensor: torch.Tensor) -> Order:
    """That of its memory, so that the host only has to copy it."""
    is_last = not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last)
    return channels_last(4) if is_last else in_order(tensor.ndim)


def signature(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Arguments that are not tensors are part of the program."""
    for each in arguments:
        if not isinstance(each, torch.Tensor | bool | int | float | str | None):
            raise InputError(
                f"expected tensors, numbers and strings in the batch, found a {type(each).__name__}."
            )
    return tuple(
        (x.shape, x.dtype, _order(x)) if isinstance(x, torch.Tensor) else (type(x), x) for x in arguments
    )


class Inputs:
    """The arrays that a program gets anew for each run. They are uploaded while the run before goes on."""

    def __init__(self, state: State, arguments: Sequence[Any]):
        self._state = state
        self._values: dict[int, Permuted] = {}
        self._arrays: list[Tensor] = []
        for place, each in enumerate(arguments):
            if isinstance(each, torch.Tensor) and each.numel():
                order, dtype = _order(each), engine_type(each.dtype)
                flat = placeholder(f"inputs/{place}/{dtype}/{each.numel()}", (each.numel(),), dtype)
                self._arrays.append(flat)
                self._values[place] = Permuted(flat.reshape(*(each.shape[axis] for axis in order)), order)

    def traced(self, trace: Trace, arguments: Sequence[Any]) -> list[Any]:
        values = self._values
        return [trace.input(values[n], x.dtype) if n in values else x for n, x in enumerate(arguments)]

    def prepare(self, more: Sequence[Tensor], graph: Graph) -> None:
        """`more` are further vectors for each run. A graph that draws random numbers gets a seed too."""
        seeds = (x for x in topological(graph.values()) if x.op == "input" and x.attrs["name"] == SEED)
        arrays = [*self._arrays, *more, *islice(seeds, 1)]
        for each in arrays:
            self._state.declare(each.attrs["name"], each.shape, each.dtype)
        self._names = [each.attrs["name"] for each in arrays]
        self._staging = self._state.staging(self._names)

    def upload(self, arguments: Sequence[Any], more: Mapping[str, Sequence[float]]) -> None:
        host = {name: self._staging.host_array(name) for name in self._names}
        for place, target in zip(self._values, host.values(), strict=False):
            given = arguments[place].float() if arguments[place].dtype == torch.bfloat16 else arguments[place]
            source = given.numpy(force=True).transpose(self._values[place].order).reshape(-1)
            count = min(target.nbytes // _BYTES_PER_THREAD, _THREADS) or 1
            first, *rest = (
                slice(n * len(source) // count, (n + 1) * len(source) // count) for n in range(count)
            )
            others = [_copiers.submit(_copy, target[part], source[part]) for part in rest]
            try:
                _copy(target[first], source[first])
            finally:
                for each in others:
                    each.result()
        for name, numbers in more.items():
            host[name][:] = numbers
        if SEED in host:
            host[SEED][:] = torch.randint(2**31, (2,), device="cpu").numpy()
        self._staging.send(host)
