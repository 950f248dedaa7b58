"""What the rules for ATen's operators share. Most hand over to the rules of the ONNX importer.

A rule serves all overloads of an operator, and its in-place form. It takes a `Call`, then the operator's
arguments as its schema lists them, with values for tensors. A keyword that it does not name is refused.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from cltrain.engine.graph.dtypes import DType, Shape
from cltrain.engine.graph.tensor import Tensor
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.values import Permuted, Value, align, as_permuted

Rule = Callable[..., Value | Sequence[Value]]
AnyRule = TypeVar("AnyRule", bound=Rule)
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[AnyRule], AnyRule]:
    def register(function: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


@dataclass(frozen=True)
class Call:
    name: str
    overload: str
    results: Sequence[torch.Tensor]
    """PyTorch's own, which have shapes and types but no values."""
    uniform: Callable[[Shape], Tensor]
    check: Callable[[Tensor, str], None]
    """Takes booleans that are true where the batch is at fault, and a description of the fault."""
    write: Callable[[int, Value], None]
    """Gives the argument at this position a new value."""

    @property
    def shape(self) -> Shape:
        return tuple(self.results[0].shape)

    @property
    def dtype(self) -> DType:
        return engine_type(self.results[0].dtype)

    def check_indices(self, ids: Value, first: int, end: int) -> None:
        """Kernels clamp an index, where PyTorch raises an error."""
        tensor = as_permuted(ids).tensor
        self.check((tensor < first) | (tensor >= end), f"an index outside {first} to {end - 1}")


def engine_type(dtype: torch.dtype) -> DType:
    if dtype.is_complex:
        raise ShapeError("complex numbers are not supported")
    if dtype.is_floating_point:
        return "float32"
    return "bool" if dtype == torch.bool else "uint8" if dtype == torch.uint8 else "int32"


def is_value(x: Any) -> bool:
    return isinstance(x, Permuted | np.ndarray)


def converted(x: Value | float, dtype: DType) -> Permuted:
    value = as_permuted(x if isinstance(x, Permuted) else np.asarray(x))
    return value.like(value.tensor.astype(dtype))


def mapped(function: Callable[..., Tensor], *arguments: Any, **keywords: Any) -> Permuted:
    """Applies an elementwise function. Numbers and options reach it as they are."""
    order, tensors = align(*filter(is_value, arguments))
    operands = [tensors.pop(0) if is_value(each) else each for each in arguments]
    return Permuted(function(*operands, **keywords), order)


def axes_of(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    """None and an empty list mean all axes. PyTorch lets a scalar be reduced along axis 0."""
    given = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return sorted(axis % x.ndim for axis in given) if x.ndim else []
