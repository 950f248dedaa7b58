"""Stores an imported graph in a checkpoint. Its "skeleton" is the graph without its weights' values.

The bytes are an ONNX model whose metadata says which names are weights. That is decided once, at import,
so that a later version finds the same weights in the checkpoint.
"""

from functools import lru_cache

from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, helper, numpy_helper
from pydantic import BaseModel

from cltrain.errors import InputError
from cltrain.interop.onnx.importer.graph import ImportedGraph, Input, Node, Weight, array_of
from cltrain.interop.onnx.importer.reading import check_nodes, opset_of


class _Metadata(BaseModel):
    inputs: dict[str, Input]
    outputs: tuple[str, ...]
    unread: tuple[str, ...]
    weights: dict[str, Weight]
    is_own: bool


def to_skeleton(graph: ImportedGraph) -> bytes:
    nodes = [
        NodeProto(
            op_type=x.kind, name=x.name, input=x.inputs, output=x.proto.output, attribute=x.proto.attribute
        )
        for x in graph.nodes
    ]
    unread = tuple(name for node in graph.nodes for name in node.proto.output if name not in node.outputs)
    constants = [numpy_helper.from_array(array, name) for name, array in graph.constants.items()]
    body = helper.make_graph(nodes, "imported", [], [], constants)
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", graph.opset)])
    metadata = _Metadata.model_validate(vars(graph) | {"unread": unread})
    helper.set_model_props(model, {"cltrain": metadata.model_dump_json()})
    return bytes(model.SerializeToString())


@lru_cache(maxsize=4)  # A network is built several times for each command.
def from_skeleton(content: bytes) -> ImportedGraph:
    try:
        model = ModelProto.FromString(content)
        metadata, opset = _Metadata.model_validate_json(model.metadata_props[0].value), opset_of(model)
        constants = {tensor.name: array_of(tensor) for tensor in model.graph.initializer}
        unread = set(metadata.unread)
        nodes = [Node.of(proto).without_outputs(unread) for proto in model.graph.node]
        check_nodes(nodes, opset)
        given = {"", *constants, *metadata.inputs, *metadata.weights}
        for node in nodes:
            if not given.issuperset(node.inputs):
                raise ValueError(f"nothing gives the inputs of '{node.name}'")
            given.update(node.outputs)
        if not metadata.outputs or not given.issuperset(metadata.outputs) or "" in metadata.outputs:
            raise ValueError("nothing gives its output")
        if any(sorted(each.order) != list(range(len(each.shape))) for each in metadata.weights.values()):
            raise ValueError("a weight's axes do not fit its shape")
    except (DecodeError, ValueError, IndexError) as error:
        raise InputError(f"its ONNX graph is damaged: {str(error).rstrip('.')}.") from error
    known = {name: value for name, value in metadata if name != "unread"}
    return ImportedGraph(opset, nodes=tuple(nodes), constants=constants, **known)
