"""A scan as ONNX's Scan. Its LSTM and GRU could not skip masked steps in front of or between others."""

from collections.abc import Callable

from onnx import helper

from cltrain.engine.graph.scan import Loop
from cltrain.engine.graph.tensor import Tensor, placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.interop.onnx.exporter.writer import Value, Writer, element_type

_STEPS_FIRST = (1, 0, 2)


def export_scan(w: Writer, node: Tensor, convert: Callable[[Writer, Tensor], Value]) -> Value:
    """`convert` writes one elementwise node."""
    loop: Loop = node.attrs["loop"]
    kernel, *sequences = node.inputs[1:]
    units, name, body = loop.units, f"{w.label}/Scan_{len(w.nodes)}", Writer("", 1)
    body.label, body.values[kernel] = name, w.values[kernel]
    body.batch_axes[kernel], shape = (), (2, units)
    states, steps = (
        [f"{name}/{kind}{n}" for n in range(count)]
        for kind, count in (("state", loop.states), ("step", len(sequences)))
    )

    def parts(whole: str, width: int) -> list[str]:
        return [
            body.op("Slice", whole, *map(body.integers, ([n], [n + units], [1])))
            for n in range(0, width, units)
        ]

    sources = [*parts(body.op("MatMul", states[0], body.whole(kernel)), kernel.shape[1]), *states]
    arguments = [placeholder("part", shape) for _ in sources]
    for step, sequence in zip(steps, sequences, strict=True):
        sources += parts(step, sequence.shape[2])
        arguments += [placeholder("part", shape, sequence.dtype) for _ in sources[len(arguments) :]]
    body.values |= {x: Value(source, (0, 1), shape) for x, source in zip(arguments, sources, strict=True)}
    after = loop.cell(arguments, shape)[0]
    for each in topological(after):
        body.batch_axes[each] = ()
        if each not in body.values:
            body.values[each] = convert(body, each)
    results = [f"{name}/result{n}" for n in range(loop.states + 1)]
    for result, state in zip(results, [*after, after[0]], strict=True):
        body.nodes.append(helper.make_node("Identity", [body.whole(state)], [result], result))
    kinds = dict(zip(steps, sequences, strict=True))
    taken, given = (
        [
            helper.make_tensor_value_info(
                x, element_type(kinds.get(x, node).dtype), ["batch", kinds.get(x, node).shape[2]]
            )
            for x in names
        ]
        for names in ([*states, *steps], results)
    )

    def in_loop_order(value: str) -> str:
        return (
            w.op("Slice", value, *map(w.integers, ([-1], [-(2**31)], [0], [-1]))) if loop.reverse else value
        )

    zeros = w.op("Expand", w.constant(0, "f4"), w.op("Gather", w.lengths(node), w.integers([0, 2])))
    inputs = [*[zeros] * loop.states, *(in_loop_order(w.whole(x, _STEPS_FIRST)) for x in sequences)]
    outputs = [*(f"{name}/last{n}" for n in range(loop.states)), name]
    graph = helper.make_graph(body.nodes, name, taken, given, body.initializers)
    w.nodes.append(helper.make_node("Scan", inputs, outputs, name, body=graph, num_scan_inputs=len(steps)))
    return Value(in_loop_order(name), _STEPS_FIRST, node.shape)
