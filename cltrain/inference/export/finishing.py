"""A task's last step, such as a detector's suppression, at the end of an ONNX graph."""

import onnx
from onnx import helper

from cltrain.interop.onnx.exporter.writer import Writer
from cltrain.tasks import Task

_BEFORE, _LABEL = "unfinished:", "finish:"


def add_finish(graph: onnx.GraphProto, name: str, task: Task) -> None:
    writer, before = Writer("", 1), _BEFORE + name
    writer.label = _LABEL + name
    if (result := task.export(writer, before)) == before:
        return
    next(node for node in graph.node if name in node.output).output[:] = [before]
    graph.node.extend([*writer.nodes, helper.make_node("Identity", [result], [name], writer.label)])
    graph.initializer.extend(writer.initializers)
    declared = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *task.prediction_shape])
    next(each for each in graph.output if each.name == name).CopyFrom(declared)


def without_finish(model: onnx.ModelProto) -> onnx.ModelProto:
    """Changes it, for comparing: a step that sorts and chooses makes any difference out of a rounding."""
    nodes = model.graph.node
    for place in reversed(range(len(nodes))):
        if nodes[place].name.startswith(_LABEL):
            del nodes[place]
        else:
            nodes[place].output[:] = [name.removeprefix(_BEFORE) for name in nodes[place].output]
    return model
