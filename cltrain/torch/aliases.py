"""PyTorch's views and in-place changes, in terms of the engine's immutable tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cltrain.engine import constant, full, where
from cltrain.engine.graph.gradients import RULES as GRADIENTS
from cltrain.engine.graph.tensor import placeholder
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.values import Permuted, Value, as_permuted, tensor_of


def known_value(tensor: torch.Tensor) -> Value:
    """Of a tensor that has its values. Repeats are stored once, so that a block of zeros costs no memory."""
    array = (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
    short = array
    for axis in range(array.ndim if array.size else 0):
        first = short.take([0], axis)
        short = first if (short == first).all() else short
    if short.size == array.size:
        return np.array(array)
    return Permuted.plain(constant(short).broadcast_to(array.shape))


@dataclass(eq=False)
class Alias:
    """What a tensor of PyTorch's stands for: a value of its own, or a view of another's."""

    tensor: torch.Tensor
    module: str = ""
    """The one that made it."""
    parent: Alias | None = None
    view: Callable[[Value], Value] = lambda value: value
    value: Value | None = None
    """Without one, and unless `compute` gives one, the tensor is a constant that PyTorch has computed."""
    compute: Callable[[], Value] | None = None
    is_written: bool = False
    _viewed: Value | None = None

    @property
    def root(self) -> Alias:
        return self.parent.root if self.parent else self

    @property
    def is_constant(self) -> bool:
        return self.root.value is None and self.root.compute is None

    def read(self) -> Value:
        if self.is_constant or not self.tensor.numel():
            return known_value(self.tensor) if self.tensor.numel() else np.zeros(self.tensor.shape, "float32")
        if self.parent and (whole := self.parent.read()) is not self._viewed:
            self.value, self._viewed = self.view(whole), whole
        elif self.value is None and self.compute:
            self.value = self.compute()
        assert self.value is not None
        return self.value

    def write(self, value: Value) -> None:
        if not self.tensor.numel():
            return
        if not self.parent:
            self.value, self.is_written = as_permuted(value), True
            return
        old = as_permuted(self.parent.read())
        whole = placeholder("whole", old.tensor.shape, old.tensor.dtype)
        part = as_permuted(self.view(old.like(whole)))
        # A view's gradient puts its values back in their places, with zeros between them.
        node = part.tensor
        spread: list[Any] = [tensor_of(value, part.order), full(node.shape, True, "bool")]
        while node is not whole:
            if node.op not in ("reshape", "permute", "slice"):
                raise ShapeError("a view with repeated values cannot be changed in place")
            spread, node = (
                [GRADIENTS[node.op](each, node, *node.inputs)[0] for each in spread],
                node.inputs[0],
            )
        new, mask = spread
        self.parent.write(old.like(new if part.tensor.size == whole.size else where(mask, new, old.tensor)))
