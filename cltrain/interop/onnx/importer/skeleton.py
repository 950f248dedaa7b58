"""An imported graph without the values of its weights, as the bytes that a checkpoint keeps.

They are an ONNX model whose metadata says which names are weights. That is decided once, at import,
so that a later version finds the same weights in the checkpoint.
"""

from functools import lru_cache

from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, helper, numpy_helper
from pydantic import BaseModel

from cltrain.errors import InputError
from cltrain.interop.onnx.importer.graph import ImportedGraph, Input, Node, Weight
from cltrain.interop.onnx.importer.reading import check_nodes, opset_of
from cltrain.interop.onnx.importer.tensors import array_of


class _Ends(BaseModel):
    inputs: dict[str, Input]
    outputs: tuple[str, ...]
    unread: tuple[str, ...]
    weights: dict[str, Weight]
    is_own: bool


def to_skeleton(graph: ImportedGraph) -> bytes:
    nodes, unread = [], list[str]()
    for node in graph.nodes:
        nodes.append(NodeProto(op_type=node.kind, name=node.name, attribute=node.proto.attribute))
        nodes[-1].input.extend(node.inputs)
        nodes[-1].output.extend(node.proto.output)
        unread += [name for name in node.proto.output if name not in node.outputs]
    constants = [numpy_helper.from_array(array, name) for name, array in graph.constants.items()]
    body = helper.make_graph(nodes, "imported", [], [], constants)
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", graph.opset)])
    ends = _Ends(
        inputs=dict(graph.inputs),
        outputs=graph.outputs,
        unread=tuple(unread),
        weights=dict(graph.weights),
        is_own=graph.is_own,
    )
    helper.set_model_props(model, {"cltrain": ends.model_dump_json()})
    return bytes(model.SerializeToString())


@lru_cache(maxsize=4)  # A network is built several times for each command.
def from_skeleton(content: bytes) -> ImportedGraph:
    try:
        model = ModelProto.FromString(content)
        ends, opset = _Ends.model_validate_json(model.metadata_props[0].value), opset_of(model)
        constants = {tensor.name: array_of(tensor) for tensor in model.graph.initializer}
        unread = set(ends.unread)
        nodes = [Node.of(proto).without_outputs(unread) for proto in model.graph.node]
        check_nodes(nodes, opset)
        given = {"", *constants, *ends.inputs, *ends.weights}
        for node in nodes:
            if not given.issuperset(node.inputs):
                raise ValueError(f"nothing gives the inputs of '{node.name}'")
            given.update(node.outputs)
        if not ends.outputs or not given.issuperset(ends.outputs) or "" in ends.outputs:
            raise ValueError("nothing gives its output")
        if any(sorted(each.order) != list(range(len(each.shape))) for each in ends.weights.values()):
            raise ValueError("a weight's axes do not fit its shape")
    except (DecodeError, ValueError, IndexError) as error:
        raise InputError(f"its ONNX graph is damaged: {str(error).rstrip('.')}.") from error
    return ImportedGraph(
        opset, ends.inputs, ends.outputs, tuple(nodes), constants, ends.weights, is_own=ends.is_own
    )
