"""An ONNX graph as the importer holds it: nodes, constants, and the places of its weights."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import NodeProto, TensorProto, helper
from pydantic import BaseModel, ConfigDict, PositiveInt

from cltrain.engine.graph.dtypes import Array, DType
from cltrain.interop.onnx.importer.tensors import array_of


@dataclass(frozen=True)
class Node:
    kind: str
    name: str
    inputs: tuple[str, ...]
    """An optional one that is left out has the name ''. So has an output that nothing reads."""
    outputs: tuple[str, ...]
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
        return {each.name: _plain(helper.get_attribute_value(each)) for each in self.proto.attribute}


def _plain(value: Any) -> Any:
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
    """Fit for a checkpoint."""
    shape: tuple[PositiveInt, ...]
    """As it is held."""
    order: tuple[int, ...]
    """For each axis as it is held, the file's axis."""
    trainable: bool


@dataclass(frozen=True)
class ImportedGraph:
    opset: int
    inputs: Mapping[str, Input]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    """Only those that depend on an input, each after those that it reads."""
    constants: Mapping[str, Array]
    weights: Mapping[str, Weight] = field(default_factory=dict)
    """By the name that nodes read."""
    arrays: Mapping[str, Array] = field(default_factory=dict)
    """The file's values of the weights, as they are held, by `Weight.name`."""
    is_own: bool = False
    """Whether cltrain exported it, with its transforms inside."""

    @property
    def fixed_batch(self) -> int | None:
        """The one batch size that the file was written for, if it has one."""
        first = next(iter(self.inputs.values()), None)
        return first.shape[0] if first and first.shape else None
