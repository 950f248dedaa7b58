"""A trained model as ONNX, with its preprocessing inside."""

import json
from collections.abc import Mapping

import onnx
from onnx import helper

from cltrain.data.description import Target
from cltrain.data.schema import Schema
from cltrain.engine import Tensor
from cltrain.errors import InputError
from cltrain.inference.export.finishing import add_finish
from cltrain.inference.export.tokens import take_tokens
from cltrain.inference.imported.onnx_file import FACTS, facts_of
from cltrain.inference.loading import LoadedModel
from cltrain.interop.onnx.exporter import to_onnx
from cltrain.interop.onnx.exporter.writer import Writer, element_type
from cltrain.nn.building.tree import OUTPUT

_VERSIONS = {"ai.onnx.ml": 2, "com.microsoft": 1}


def output_names(model: LoadedModel) -> dict[str, tuple[str, str]]:
    """By output, the file's names for its predictions and for its probabilities."""
    tasks = model.pipeline.tasks
    return {
        name: (name, f"{name}_probabilities") if len(tasks) > 1 else (OUTPUT, "probabilities")
        for name in tasks
    }


def input_names(model: LoadedModel) -> dict[str, str]:
    """By column, the file's input. It is the column's own name, unless an output has that."""
    names = {column: column for column in model.schema.features}
    for column in {name for pair in output_names(model).values() for name in pair} & set(names):
        while names[column] in model.schema.features:
            names[column] += "_column"
    return names


def onnx_model(model: LoadedModel) -> onnx.ModelProto:
    saved, pipeline, columns = model.checkpoint, model.pipeline, input_names(model)
    # A table's inputs are named once their columns' encodings are in front of them.
    names = {
        name: f"encoded:{name}" if saved.schema.dialect else columns[name] for name in saved.schema.inputs
    }

    def infer(weights: Mapping[str, Tensor], raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        predictions, results = pipeline.predict(weights, {name: raw[key] for name, key in names.items()}), {}
        for output, (own, shares) in output_names(model).items():
            results[own] = predictions[output]
            if (probabilities := pipeline.tasks[output].probabilities(predictions[output])) is not None:
                results[shares] = probabilities
        return results

    if sum(array.nbytes for array in saved.weights.values()) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError("the weights are over 2 GB, which one ONNX file cannot hold. Export as h5 instead.")
    inputs = {
        names[name]: (x.shape, pipeline.network.inputs[name].dtype) for name, x in saved.schema.inputs.items()
    }
    proto = to_onnx(infer, saved.weights, inputs, saved.config.name)
    for output, (name, _) in output_names(model).items():
        _widen(proto.graph, name, pipeline.tasks[output].target)
        add_finish(proto.graph, name, pipeline.tasks[output])
    notes: dict[str, object] = {FACTS: facts_of(saved)}
    for key in ("classes", "columns"):
        by_output = {name: own for name, task in pipeline.tasks.items() if (own := task.metadata().get(key))}
        notes[key] = by_output if len(pipeline.tasks) > 1 else next(iter(by_output.values()), None)
    if saved.schema.dialect:
        _add_features(proto, saved.schema, columns)
        notes["inputs"] = columns | take_tokens(proto, saved.schema, columns)
    helper.set_model_props(proto, {key: json.dumps(x, ensure_ascii=False) for key, x in notes.items() if x})
    return proto


def _widen(graph: onnx.GraphProto, name: str, target: Target) -> None:
    """A target whose digits float32 cannot hold comes as float64."""
    if not target.shift:
        return
    writer, stored = Writer("", 1), f"stored:{name}"
    writer.label = stored
    for node in graph.node:
        node.input[:], node.output[:] = (
            [stored if x == name else x for x in each] for each in (node.input, node.output)
        )
    scaled = writer.op("Mul", writer.cast(stored, "float64"), writer.constant(target.unit))
    graph.node.extend(
        [*writer.nodes, helper.make_node("Add", [scaled, writer.constant(target.shift)], [name])]
    )
    graph.initializer.extend(writer.initializers)
    next(
        each for each in graph.output if each.name == name
    ).type.tensor_type.elem_type = onnx.TensorProto.DOUBLE


def _add_features(model: onnx.ModelProto, schema: Schema, names: Mapping[str, str]) -> None:
    """Replaces the network's inputs by one for each column, with the feature's encoding in between."""
    graph, writer, inputs, encoded = model.graph, Writer("", 1), [], {}
    writer.label = "columns:"
    for column, feature in schema.features.items():
        kind, shape = feature.onnx_type or "float32", () if feature.onnx_type else feature.shape
        element = onnx.TensorProto.STRING if kind == "string" else element_type(kind)
        inputs.append(helper.make_tensor_value_info(names[column], element, ["batch", *shape]))
        encoded[column] = feature.export(writer, names[column]) if feature.onnx_type else names[column]
    for (name, columns), held in zip(schema.columns_of.items(), graph.input, strict=True):
        parts = [encoded[column] for column in columns]
        if schema.is_joined(name):
            rows = (writer.op("Flatten", writer.cast(part, "float32")) for part in parts)
            parts = [writer.op("Concat", *rows, axis=1)]
        element = held.type.tensor_type.elem_type
        writer.nodes.append(helper.make_node("Cast", parts, [held.name], held.name, to=element))
    graph.value_info.extend(graph.input)
    graph.value_info.extend(  # onnx 1.16's checker crashes on a value whose type it cannot infer.
        helper.make_tensor_value_info(node.output[0], onnx.TensorProto.STRING, ["batch", "tokens"])
        for node in writer.nodes
        if node.op_type == "Tokenizer"
    )
    network = list(graph.node)
    del graph.node[:], graph.input[:]
    graph.node.extend([*writer.nodes, *network])
    graph.initializer.extend(writer.initializers)
    graph.input.extend(inputs)
    domains = sorted({node.domain for node in writer.nodes} - {""})
    model.opset_import.extend(helper.make_opsetid(domain, _VERSIONS[domain]) for domain in domains)
