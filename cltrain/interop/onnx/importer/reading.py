"""Reads the part of an ONNX model that some outputs need, checks it, and folds its constants."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
import onnx.inliner
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from cltrain.engine.graph.dtypes import Array
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.graph import ImportedGraph, Input, Node, array_of, engine_type
from cltrain.interop.onnx.importer.running import ATTRIBUTES, MAX_COMPUTED, RULES, Budget, Call, apply_node
from cltrain.interop.onnx.importer.values import as_constant
from cltrain.interop.onnx.importer.weights import with_weights
from cltrain.spec.problems import closest

OLDEST_OPSET = 7
MAX_NODES = 100_000
_MAX_DEPTH = 32
_CANDIDATES = 12
_KEEPING_CHANNELS = ("Cast", "Identity", "Add", "Sub", "Mul", "Div", "Clip", "Pad", "Resize", "MaxPool")


class UnknownOutput(ValueError):
    pass


def read_graph(model: ModelProto, outputs: Sequence[str] | None = None) -> ImportedGraph:
    """Reads the graph that computes `outputs`, which name values or nodes and default to all of the model's.

    Its inputs are those that the outputs depend on, in the file's order. Raises a ValueError.
    """
    try:
        return _read(_inline_functions(model), outputs)
    except UnknownOutput:
        raise
    except (ValueError, ShapeError) as error:
        raise ValueError(f"{str(error).rstrip('.')}.") from error


def _read(model: ModelProto, outputs: Sequence[str] | None) -> ImportedGraph:
    opset, body = opset_of(model), model.graph
    stored = {tensor.name: tensor for tensor in body.initializer}
    # Files older than IR version 4 list their weights among the inputs.
    declared = {each.name: each for each in body.input if each.name not in stored}
    nodes = [Node.of(proto) for proto in _simplify_squeezes(_explicit_casts(body))]
    wanted = tuple(_find(name, nodes, declared) for name in outputs or ())
    wanted = wanted or tuple(each.name for each in body.output)
    nodes, sources = _needed(nodes, wanted)
    is_own = model.producer_name == "cltrain"
    check_nodes(nodes, opset, is_own)
    inputs = {name: _input(each) for name, each in declared.items() if name in sources}
    if missing := sorted(map(str, sources - set(inputs) - set(stored))):
        if any(each.values.name in missing for each in body.sparse_initializer):
            raise ValueError("sparse weights are not supported")
        raise ValueError(f"it is damaged: nothing gives the value '{missing[0]}'")
    constants = {name: array_of(stored[name]) for name in stored if name in sources}
    nodes, from_storage = _fold_constants(nodes, constants, opset)
    inputs = {name: _with_channels(name, each, nodes, constants) for name, each in inputs.items()}
    return with_weights(
        ImportedGraph(opset, inputs, wanted, tuple(nodes), constants, is_own=is_own), from_storage
    )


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
    reached, kinds = set(inputs), {}
    for node in nodes:
        if node.outputs and node.kind not in ("Shape", "Size") and reached.intersection(node.inputs):
            reached.update(filter(None, node.outputs))
            kinds[node.outputs[0]] = node.kind
    near, alike = closest(name, kinds), [value for value in kinds if name.lower() in str(value).lower()]
    lines = [f"\n    {value}  ({kinds[value]})" for value in (alike if len(alike) > 1 else kinds)]
    which = f"{len(lines):,} values" + (" with that in their name" if len(alike) > 1 else "")
    guess = f"Did you mean '{near}'? " if near else ""
    shown = "".join(lines[-_CANDIDATES:])
    raise UnknownOutput(
        f"it has no value '{name}'. {guess}The last of its {which}, and their operators:{shown}"
    )


def _needed(nodes: Sequence[Node], outputs: Sequence[str]) -> tuple[list[Node], set[str]]:
    """The nodes that the outputs need, each after its inputs, and the names that no node gives."""
    producers = {name: node for node in nodes for name in node.outputs if name}
    order, read, done = list[Node](), set(outputs), dict[int, bool]()
    stack = [(producers[name], False) for name in reversed(outputs) if name in producers]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
            done[id(node)] = True
        elif id(node) not in done:
            done[id(node)] = False
            read.update(filter(None, node.inputs))
            stack.append((node, True))
            stack += [(producers[name], False) for name in reversed(node.inputs) if name in producers]
        elif not done[id(node)]:
            raise ValueError(f"it is damaged: the node '{node.name}' depends on itself")
    unread = producers.keys() - read
    return [node.without_outputs(unread) for node in order], read - set(producers)


def check_nodes(nodes: Sequence[Node], opset: int, is_own: bool = False) -> None:
    """Raises one error that lists every unsupported operator and attribute."""
    if len(nodes) > MAX_NODES:
        raise ValueError(f"it has over {MAX_NODES:,} nodes, which is the limit")
    unsupported = Counter[str]()
    for node in nodes:
        if node.kind not in RULES:
            unsupported[str(node.kind)] += 1
        else:
            unknown = {each.name for each in node.proto.attribute} - ATTRIBUTES[node.kind]
            unsupported.update(f"{node.kind} with '{name}'" for name in unknown)
    if unsupported:
        listed = ", ".join(kind + f" ({n} nodes)" * (n > 1) for kind, n in sorted(unsupported.items()))
        remedy = (
            "cltrain cannot read this export back. Give its run folder, or export it with `--format h5`"
            if is_own
            else "Export the model without them, or use the part before them: '- onnx: {path, output}'"
        )
        raise ValueError(f"these operators are not supported: {listed}.\n  {remedy}")
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset, "ai.onnx": opset}
    for node in nodes:
        try:
            if node.kind not in ("Upsample", "GroupNormalization"):  # The checker refuses deprecated ones.
                onnx.checker.check_node(node.proto, context)
        except onnx.checker.ValidationError as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(f"{node.kind} '{node.name}' is not valid ONNX: {reason}") from None


def _input(declared: ValueInfoProto) -> Input:
    kind = declared.type.tensor_type
    try:
        dtype = engine_type(kind.elem_type)
    except ValueError as error:
        raise ValueError(f"in its input '{declared.name}', {error}") from None
    sizes = tuple(each.dim_value if each.dim_value > 0 else None for each in kind.shape.dim)
    return Input(shape=sizes if kind.HasField("shape") else None, dtype=dtype)


def _with_channels(
    name: str, declared: Input, nodes: Sequence[Node], constants: Mapping[str, Array]
) -> Input:
    """Optimum declares the channels as free, but the first convolution takes only one number of them."""
    shape = declared.shape or ()
    axes = {name: list(range(len(shape)))}  # For a value, the input's axis that each of its own is.
    for node in nodes if len(shape) > 2 and None in shape[1:] else ():
        order = next((axes[each] for each in node.inputs if each in axes), None)
        if order is None:
            continue
        if node.kind in _KEEPING_CHANNELS:
            axes[node.outputs[0]] = order
        elif node.kind == "Transpose" and sorted(perm := node.attributes.get("perm", ())) == sorted(order):
            axes[node.outputs[0]] = [order[axis] for axis in perm]
        elif node.kind == "Conv" and np.ndim(kernel := constants.get(node.inputs[1], 0)) == len(shape):
            channels, axis = np.shape(kernel)[1] * node.attributes.get("group", 1), order[1]
            if axis and shape[axis] is None and channels > 0:
                return Input(shape=(*shape[:axis], channels, *shape[axis + 1 :]), dtype=declared.dtype)
    return declared


def _fold_constants(
    nodes: Sequence[Node], constants: dict[str, Array], opset: int
) -> tuple[list[Node], set[str]]:
    """Adds to `constants`. Returns the other nodes, and the constants derived from stored ones."""
    budget = Budget(MAX_COMPUTED + 4 * sum(array.size for array in constants.values()))
    rest, from_storage = [], set(constants)
    for node in nodes:
        if all(name in constants for name in node.inputs if name):
            results = apply_node(Call(node, opset, budget), constants)
            constants |= {name: as_constant(value, "result") for name, value in results.items()}
            if from_storage.intersection(node.inputs):
                from_storage.update(results)
        else:
            rest.append(node)
    return rest, from_storage


def _inline_functions(model: ModelProto) -> ModelProto:
    """Counts the nodes first, because functions that call each other can expand without bound."""
    if not model.functions:
        return model
    bodies = {(each.domain, each.name, each.overload): each.node for each in model.functions}
    counted = 0

    def count(nodes: Iterable[NodeProto], depth: int) -> None:
        nonlocal counted
        for node in nodes:
            counted += 1
            if counted > MAX_NODES or depth > _MAX_DEPTH:
                raise ValueError(f"its functions expand to over {MAX_NODES:,} nodes or {_MAX_DEPTH} levels")
            count(bodies.get((node.domain, node.op_type, node.overload), ()), depth + 1)
            for attribute in node.attribute:
                for graph in (attribute.g, *attribute.graphs):
                    count(graph.node, depth + 1)

    count(model.graph.node, 0)
    try:
        return onnx.inliner.inline_local_functions(model)
    except Exception as error:  # The library's C++ raises many kinds.
        raise ValueError(f"its functions cannot be inlined: {error}") from error


def _explicit_casts(body: GraphProto) -> Iterator[NodeProto]:
    """Values lose the width of their integers, so a CastLike becomes a Cast where its type is stated."""
    types = {each.name: each.type.tensor_type.elem_type for each in (*body.input, *body.value_info)}
    types |= {each.name: each.data_type for each in body.initializer}
    for node in body.node:
        for each in node.attribute if node.output and node.op_type in ("Cast", "Constant") else ():
            if each.name in ("to", "value"):
                types[node.output[0]] = each.i or each.t.data_type
        if node.op_type == "CastLike" and len(node.input) == 2 and (to := types.get(node.input[1])):
            yield onnx.helper.make_node("Cast", node.input[:1], node.output, node.name, to=to)
        else:
            yield node


def _simplify_squeezes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """PyTorch writes `squeeze(axis)` as an If on the axis's length. A Squeeze refuses any but 1 itself."""
    for node in nodes:
        branches = {each.name: each.g.node for each in node.attribute} if node.op_type == "If" else {}
        then, otherwise = branches.get("then_branch", ()), branches.get("else_branch", ())
        kinds = [each.op_type for each in (*then, *otherwise) if each.op_type != "Constant"]
        if (
            kinds == ["Squeeze", "Identity"]
            and then
            and otherwise
            and then[-1].input[:1] == otherwise[-1].input[:]
        ):
            squeeze = onnx.helper.make_node("Squeeze", then[-1].input, node.output, node.name)
            squeeze.attribute.extend(then[-1].attribute)
            yield from (*then[:-1], squeeze)
        else:
            yield node
