"""The preprocessing of tables and text as ONNX, in front of an exported network."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from cltrain.data.tables.columns import CategoryColumn, Column, DateColumn, NumberColumn, TextColumn
from cltrain.data.tables.dates import DAY
from cltrain.data.tables.encoding import TableEncoding
from cltrain.data.tables.tokens import PADDING, TOKEN, UNKNOWN
from cltrain.interop.onnx.exporter.convert import INPUT
from cltrain.interop.onnx.exporter.writer import Writer, element_type

_ENCODED = "columns:encoded"
_VERSIONS = {"ai.onnx.ml": 2, "com.microsoft": 1}
_FLOAT32_ERROR = 1e-5  # In standard deviations: above it, a column needs float64.
_DAYS_FROM_MARCH_OF_YEAR_0, _DAYS_IN_400_YEARS = 719_468, 146_097


def add_columns(model: onnx.ModelProto, encoding: TableEncoding) -> dict[str, str]:
    """Replaces the model's input by one for each column, and gives those inputs' names by column."""
    graph, writer = model.graph, Writer(_ENCODED, 1)
    writer.label = "columns:"
    names = _input_names([column.name for column in encoding.columns], {each.name for each in graph.output})
    parts = [part for each in encoding.in_input_order for part in _encode(writer, each, names[each.name])]
    writer.nodes.append(helper.make_node("Concat", parts, [_ENCODED], _ENCODED, axis=1))
    for node in graph.node:
        node.input[:] = [_ENCODED if name == INPUT else name for name in node.input]
    network = list(graph.node)
    del graph.node[:], graph.input[:]
    graph.node.extend([*writer.nodes, *network])
    graph.initializer.extend(writer.initializers)
    graph.input.extend(
        helper.make_tensor_value_info(names[each.name], _input_type(each), ["batch"])
        for each in encoding.columns
    )
    graph.value_info.append(
        helper.make_tensor_value_info(_ENCODED, onnx.TensorProto.FLOAT, ["batch", encoding.width])
    )
    graph.value_info.extend(  # onnx 1.16's checker crashes on a value whose type it cannot infer.
        helper.make_tensor_value_info(node.output[0], onnx.TensorProto.STRING, ["batch", "tokens"])
        for node in writer.nodes
        if node.op_type == "Tokenizer"
    )
    domains = sorted({node.domain for node in writer.nodes} - {""})
    model.opset_import.extend(helper.make_opsetid(domain, _VERSIONS[domain]) for domain in domains)
    return names


def _input_names(columns: list[str], outputs: set[str]) -> dict[str, str]:
    names = {column: column for column in columns}
    for column in outputs & set(columns):
        while names[column] in columns:
            names[column] += "_column"
    return names


def _input_type(column: Column) -> int:
    if isinstance(column, NumberColumn):
        rounding = abs(column.mean) * column.scale * 2.0**-24
        return element_type("float32" if rounding < _FLOAT32_ERROR else "float64")
    return element_type("float64") if isinstance(column, DateColumn) else onnx.TensorProto.STRING


def _encode(writer: Writer, column: Column, name: str) -> list[str]:
    """Parts of the shape (batch, some width), as the column's own `encode` gives them."""
    if isinstance(column, TextColumn):
        return [_text(writer, column, name)]
    x = writer.op("Unsqueeze", name, writer.integers([1]))
    if isinstance(column, CategoryColumn):
        ids = _look_up(writer, x, column.ids, 0)
        return [writer.cast(ids, "float32") if column.embedded else _one_hot(writer, ids, 1, column.width)]
    x = writer.cast(x, "float64")
    return _date(writer, column, x) if isinstance(column, DateColumn) else _number(writer, column, x)


def _look_up(writer: Writer, x: str, ids: Mapping[str, int], default: int) -> str:
    ids = ids or {"": default}  # The operator needs a key.
    options = {"keys_strings": list(ids), "values_int64s": list(ids.values()), "default_int64": default}
    return writer.op("LabelEncoder", x, domain="ai.onnx.ml", **options)


def _one_hot(writer: Writer, codes: str, first: int, count: int) -> str:
    return writer.cast(writer.op("Equal", codes, writer.integers([first + np.arange(count)])), "float32")


def _number(writer: Writer, column: NumberColumn, x: str) -> list[str]:
    gaps = writer.op("IsNaN", x)
    filled = writer.op("Where", gaps, writer.constant(column.fill), x)
    scaled = writer.op(
        "Mul", writer.op("Sub", filled, writer.constant(column.mean)), writer.constant(column.scale)
    )
    return [writer.cast(part, "float32") for part in (scaled, gaps)[: column.width]]


def _date(writer: Writer, column: DateColumn, x: str) -> list[str]:
    def by(operator: str, value: str, number: int) -> str:
        return writer.op(operator, value, writer.integers(number))

    gaps = writer.op("IsNaN", x)
    seconds = writer.op("Where", gaps, writer.constant(0.0), x)
    days = writer.cast(writer.op("Floor", writer.op("Div", seconds, writer.constant(float(DAY)))), "int64")
    # In years that start in March the leap day comes last, and five months take 153 days.
    in_era = by("Mod", by("Add", days, _DAYS_FROM_MARCH_OF_YEAR_0), _DAYS_IN_400_YEARS)
    in_century = by("Div", by("Mod", by("Add", by("Mul", in_era, 4), 3), _DAYS_IN_400_YEARS), 4)
    in_year = by("Div", by("Mod", by("Add", by("Mul", in_century, 4), 3), 4 * 365 + 1), 4)
    month = by("Mod", by("Add", by("Div", by("Add", by("Mul", in_year, 5), 2), 153), 2), 12)
    weekday = by("Mod", by("Add", days, 3), 7)
    calendar = [
        _one_hot(writer, writer.op("Where", gaps, writer.integers(-1), code), 0, count)
        for code, count in ((month, 12), (weekday, 7))
    ]
    return [*_number(writer, column.elapsed, x), *calendar]


def _text(writer: Writer, column: TextColumn, name: str) -> str:
    # Standard ONNX cannot split by a pattern, so this is onnxruntime's operator.
    tokens = writer.op(
        "Tokenizer", name, domain="com.microsoft", tokenexp=TOKEN, mark=0, mincharnum=1, pad_value=" "
    )
    ids = _look_up(writer, tokens, column.ids | {" ": PADDING}, UNKNOWN)
    shape = writer.op("Concat", writer.op("Shape", name), writer.integers([column.length]), axis=0)
    padded = writer.op("Concat", ids, writer.op("Expand", writer.integers(PADDING), shape), axis=1)
    return writer.cast(
        writer.op("Slice", padded, *map(writer.integers, ([0], [column.length], [1]))), "float32"
    )
