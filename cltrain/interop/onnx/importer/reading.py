"""From a model's protobuf to the part of its graph that some outputs need, checked and folded."""

from collections import Counter
from collections.abc import Mapping, Sequence

import onnx
from onnx import ModelProto, ValueInfoProto

from cltrain.engine.graph.dtypes import Array, as_array
from cltrain.errors import InputError, ShapeError
from cltrain.interop.onnx.importer.functions import MOST_NODES, plain_squeezes, without_functions
from cltrain.interop.onnx.importer.graph import ImportedGraph, Input, Node
from cltrain.interop.onnx.importer.nodes import apply_node
from cltrain.interop.onnx.importer.rules import MOST_COMPUTED, RULES, Budget, Call, attributes_of
from cltrain.interop.onnx.importer.tensors import array_of, engine_type
from cltrain.interop.onnx.importer.values import known
from cltrain.interop.onnx.importer.weights import with_weights

OLDEST_OPSET = 7


class UnknownOutput(InputError):
    def __init__(self, name: str, nodes: Sequence[Node]):
        super().__init__(f"it has no value '{name}'.")
        self.nodes = nodes
        """Those that depend on the input, in order."""


def read_graph(
    model: ModelProto, outputs: Sequence[str] | None = None, given: Mapping[str, Array] | None = None
) -> ImportedGraph:
    """`outputs` name values or nodes; by default they are the model's. `given` are examples of inputs.

    Raises an InputError, to which the caller adds the file's name.
    """
    try:
        return _read(without_functions(model), outputs, given or {})
    except (ValueError, ShapeError) as error:
        raise InputError(f"{str(error).rstrip('.')}.") from error


def read_single(model: ModelProto, output: str | None = None) -> ImportedGraph:
    """The graph of one output, by default the first, which must follow from one input."""
    graph = read_graph(model, [model.graph.output[0].name if output is None else output])
    if len(graph.inputs) != 1:
        found = f"{len(graph.inputs)}: {', '.join(map(str, graph.inputs))}" if graph.inputs else "none"
        raise InputError(f"expected '{graph.outputs[0]}' to follow from one input, found {found}.")
    return graph


def _read(model: ModelProto, outputs: Sequence[str] | None, given: Mapping[str, Array]) -> ImportedGraph:
    opset, body = opset_of(model), model.graph
    stored = {tensor.name: tensor for tensor in body.initializer}
    # Files of before IR version 4 list their weights among the inputs.
    declared = {each.name: each for each in body.input if each.name not in stored}
    nodes = [Node.of(proto) for proto in plain_squeezes(body.node)]
    wanted = tuple(_find(name, nodes, declared) for name in outputs or ())
    wanted = wanted or tuple(each.name for each in body.output)
    nodes, sources = _needed(nodes, wanted, set(given))
    check_nodes(nodes, opset)
    inputs = {name: _example(given[name]) for name in given if name in sources}
    inputs |= {name: _input(each) for name, each in declared.items() if name in sources - set(given)}
    if missing := sorted(map(str, sources - set(inputs) - set(stored))):
        if any(each.values.name in missing for each in body.sparse_initializer):
            raise ValueError("sparse weights are not supported")
        raise ValueError(f"it is damaged: nothing gives the value '{missing[0]}'")
    constants = {name: array_of(stored[name]) for name in stored if name in sources and name not in inputs}
    nodes, from_storage = _fold(nodes, constants, opset)
    graph = ImportedGraph(
        opset, inputs, wanted, tuple(nodes), constants, is_own=model.producer_name == "cltrain"
    )
    return with_weights(graph, from_storage)


def opset_of(model: ModelProto) -> int:
    newest = onnx.defs.onnx_opset_version()
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), newest)
    if opset < OLDEST_OPSET:
        raise ValueError(
            f"its opset is {opset}, and the oldest that can be read is {OLDEST_OPSET}. "
            "Export it again, or raise it with onnx.version_converter"
        )
    if opset > newest:
        raise ValueError(
            f"its opset is {opset}, and the installed onnx package knows up to {newest}. "
            "Export it for an older one, or run `pip install --upgrade onnx`"
        )
    return opset


def _find(name: str, nodes: Sequence[Node], inputs: Mapping[str, object]) -> str:
    if name in inputs or (name and any(name in node.outputs for node in nodes)):
        return name
    if named := [node.outputs[0] for node in nodes if node.name == name and node.outputs]:
        return named[0]
    reached, computing = set(inputs), []
    for node in nodes:
        if node.outputs and node.kind not in ("Shape", "Size") and reached.intersection(node.inputs):
            reached.update(filter(None, node.outputs))
            computing.append(node)
    raise UnknownOutput(name, computing)


def _needed(nodes: Sequence[Node], outputs: Sequence[str], given: set[str]) -> tuple[list[Node], set[str]]:
    """The nodes that the outputs need, each after its inputs, and the names that no node gives."""
    makers = {name: node for node in nodes for name in node.outputs if name and name not in given}
    order, read, done = list[Node](), set(outputs), dict[int, bool]()
    stack = [(makers[name], False) for name in reversed(outputs) if name in makers]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
            done[id(node)] = True
        elif id(node) not in done:
            done[id(node)] = False
            read.update(filter(None, node.inputs))
            stack.append((node, True))
            stack += [(makers[name], False) for name in reversed(node.inputs) if name in makers]
        elif not done[id(node)]:
            raise ValueError(f"it is damaged: the node '{node.name}' depends on itself")

    unread = (makers.keys() - read) | given
    return [node.without_outputs(unread) for node in order], read - set(makers)


def check_nodes(nodes: Sequence[Node], opset: int) -> None:
    """Names all that is not supported at once."""
    if len(nodes) > MOST_NODES:
        raise ValueError(f"it has over {MOST_NODES:,} nodes, which is the limit")
    lacking = Counter[str]()
    for node in nodes:
        if node.kind not in RULES:
            lacking[str(node.kind)] += 1
        else:
            unknown = [
                each.name for each in node.proto.attribute if each.name not in attributes_of(node.kind)
            ]
            lacking.update(f"{node.kind} with '{name}'" for name in unknown)
    if lacking:
        listed = ", ".join(kind + f" ({n} nodes)" * (n > 1) for kind, n in sorted(lacking.items()))
        raise ValueError(
            f"these operators are not supported: {listed}.\n"
            "  Export the model without them, or use the part before them: '- onnx: {path, output}'"
        )
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset, "ai.onnx": opset}
    for node in nodes:
        try:
            if node.kind not in ("Upsample", "GroupNormalization"):  # The checker refuses deprecated ones.
                onnx.checker.check_node(node.proto, context)
        except onnx.checker.ValidationError as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(f"{node.kind} '{node.name}' is not valid ONNX: {reason}") from None


def _example(array: Array) -> Input:
    return Input(shape=array.shape, dtype=as_array(array)[1])


def _input(declared: ValueInfoProto) -> Input:
    kind = declared.type.tensor_type
    try:
        dtype = engine_type(kind.elem_type)
    except ValueError as error:
        raise ValueError(f"in its input '{declared.name}', {error}") from None
    sizes = tuple(each.dim_value if each.dim_value > 0 else None for each in kind.shape.dim)
    return Input(shape=sizes if kind.HasField("shape") else None, dtype=dtype)


def _fold(nodes: Sequence[Node], constants: dict[str, Array], opset: int) -> tuple[list[Node], set[str]]:
    """Adds to the constants. Gives the other nodes, and the constants that come from stored ones."""
    budget = Budget(MOST_COMPUTED + 4 * sum(array.size for array in constants.values()))
    rest, from_storage = [], set(constants)
    for node in nodes:
        if all(name in constants for name in node.inputs if name):
            results = apply_node(Call(node, opset, budget), constants)
            constants |= {name: known(value, "result") for name, value in results.items()}
            if from_storage.intersection(node.inputs):
                from_storage.update(results)
        else:
            rest.append(node)
    return rest, from_storage
