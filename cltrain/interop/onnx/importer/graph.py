"""An imported ONNX graph: its nodes, inputs, constants and weights, in the engine's types.

`onnx` is imported only where a file is read, because the bridge from PyTorch uses the rules without one.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt

from cltrain.engine.graph.dtypes import Array, DType

if TYPE_CHECKING:
    from onnx import NodeProto, TensorProto

_TYPES: dict[DType, tuple[str, ...]] = {
    "float32": ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16"),
    "int32": ("INT8", "INT16", "INT32", "INT64", "UINT16", "UINT32", "UINT64"),
    "uint8": ("UINT8",),
    "bool": ("BOOL",),
}
WITHOUT_EFFECT = {"stash_type", "saturate", "round_mode", "storage_order", "seed", "training_mode", "spatial"}
"""Attributes for types and outputs that are refused, or for what cltrain decides itself."""
_CHANNELS_FIRST = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "BatchNormalization")
_REARRANGING = ("Transpose", "Reshape", "Flatten", "Unsqueeze", "Squeeze", "MatMul", "Gemm", "Shape")


def engine_type(element_type: int) -> DType:
    """Raises a ValueError for a type that the engine cannot compute in."""
    from onnx import TensorProto

    names = {number: name for name, number in TensorProto.DataType.items()}
    name = names.get(element_type, str(element_type))
    for dtype, members in _TYPES.items():
        if name in members:
            return dtype
    raise ValueError(f"values of the type {name.lower()} are not supported")


def host_type(dtype: DType) -> str:
    """Constant integers keep 64 bits, since exporters write 2**63 - 1 for 'to the end'."""
    return "int64" if dtype == "int32" else dtype


def array_of(tensor: TensorProto) -> Array:
    """Raises a ValueError unless the tensor holds all the values that it declares."""
    from onnx import TensorProto, numpy_helper

    dtype = engine_type(tensor.data_type)
    if tensor.data_location == TensorProto.EXTERNAL:
        raise ValueError(f"'{tensor.name}' keeps its values in another file")
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError):
        raise ValueError(
            f"'{tensor.name}' declares {math.prod(tensor.dims):,} values in the shape {tuple(tensor.dims)}, "
            "but does not hold them"
        ) from None
    with np.errstate(all="ignore"):
        return array.astype(host_type(dtype), copy=False)


@dataclass(frozen=True)
class Operation:
    """What a rule may know of its node."""

    kind: str
    name: str
    inputs: tuple[str, ...]
    """An omitted optional input has the name '', and so does an output that nothing reads."""
    outputs: tuple[str, ...]

    @property
    def attributes(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class Node(Operation):
    proto: NodeProto

    @classmethod
    def of(cls, proto: NodeProto) -> Node:
        kind = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
        name = proto.name or next(iter(proto.output), "")
        return cls(kind, name, tuple(proto.input), tuple(proto.output), proto)

    def without_outputs(self, unread: Container[str]) -> Node:
        return replace(self, outputs=tuple("" if name in unread else name for name in self.outputs))

    @property
    def attributes(self) -> dict[str, Any]:
        from onnx import helper

        given = (each for each in self.proto.attribute if each.name not in WITHOUT_EFFECT)
        return {each.name: _attribute_value(helper.get_attribute_value(each)) for each in given}


def _attribute_value(value: Any) -> Any:
    from onnx import TensorProto

    if isinstance(value, TensorProto):
        return array_of(value)
    return value.decode() if isinstance(value, bytes) else value


class Input(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    shape: tuple[PositiveInt | None, ...] | None
    """None for a size that is free, or for a shape that is not declared."""
    dtype: DType


class Weight(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    """Its name in a checkpoint."""
    shape: tuple[PositiveInt, ...]
    """Its shape as cltrain stores it."""
    order: tuple[int, ...]
    """For each stored axis, the corresponding axis in the file."""
    trainable: bool


@dataclass(frozen=True)
class ImportedGraph:
    opset: int
    inputs: Mapping[str, Input]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    """The nodes that depend on an input, in topological order."""
    constants: Mapping[str, Array]
    weights: Mapping[str, Weight] = field(default_factory=dict)
    """The keys are the names that nodes read."""
    arrays: Mapping[str, Array] = field(default_factory=dict)
    """The file's values of the weights, as they are held, by `Weight.name`."""
    is_own: bool = False
    """Whether cltrain exported it, with its transforms inside."""

    @property
    def fixed_batch(self) -> int | None:
        """The one batch size that the file was written for, if it has one."""
        first = next(iter(self.inputs.values()), None)
        return first.shape[0] if first and first.shape else None


def takes_channels_first(graph: ImportedGraph, name: str) -> bool:
    """Whether this input has its channels first, which ONNX does not record.

    It has if it reaches a convolution or a pooling without being rearranged. Otherwise its shape decides.
    """
    declared = graph.inputs[name]
    if declared.shape is not None and len(declared.shape) < 3:
        return False
    as_given = {name}
    for node in graph.nodes:
        if as_given.intersection(node.inputs):
            if node.kind in _CHANNELS_FIRST:
                return True
            if node.kind not in _REARRANGING:
                as_given.update(filter(None, node.outputs))
    shape = declared.shape or ()
    return len(shape) == 4 and shape[1] in (1, 3) and shape[3] not in (1, 3)
