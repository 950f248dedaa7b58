"""Texts with a pretrained tokenizer in an ONNX file. It takes their ids and a mask, as transformers does."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from cltrain.data.features import Text
from cltrain.data.samples import Arrays
from cltrain.data.schema import Schema
from cltrain.files import replacing
from cltrain.interop.huggingface.tokenizer import open_tokenizer
from cltrain.interop.onnx.exporter.writer import Writer

_log = logging.getLogger(__name__)


def _texts(schema: Schema) -> dict[str, Text]:
    return {name: each for name, each in schema.features.items() if isinstance(each, Text) and each.tokenizer}


def _inputs_of(schema: Schema, column: str) -> tuple[str, str]:
    prefix = f"{column}_" if len(schema.features) > 1 else ""
    return f"{prefix}input_ids", f"{prefix}attention_mask"


def token_inputs(schema: Schema) -> dict[str, tuple[str, str]]:
    """By column, the file's inputs for its ids and its mask."""
    return {column: _inputs_of(schema, column) for column in _texts(schema)}


def take_tokens(model: onnx.ModelProto, schema: Schema, names: Mapping[str, str]) -> dict[str, list[str]]:
    """Replaces each such text's input, as `names` has it, by two of any length. Gives those by column."""
    graph, writer, replaced = model.graph, Writer("", 1), {}
    writer.label = "tokens:"
    for column, text in _texts(schema).items():
        ids, mask = replaced[column] = [*_inputs_of(schema, column)]
        raised = writer.op("Mul", writer.op("Add", ids, writer.integers(1)), mask)
        padded = writer.op("Pad", raised, writer.integers([0, 0, 0, *text.shape]))
        cut = writer.op("Slice", padded, *map(writer.integers, ([0], text.shape, [1])))
        writer.nodes.append(helper.make_node("Cast", [cut], [names[column]], to=onnx.TensorProto.FLOAT))
        [old] = [each for each in graph.input if each.name == names[column]]
        graph.value_info.append(old)
        graph.input.remove(old)
        graph.input.extend(
            helper.make_tensor_value_info(x, onnx.TensorProto.INT64, ["batch", f"{ids}_length"])
            for x in (ids, mask)
        )
    for node in reversed(writer.nodes):
        graph.node.insert(0, node)
    graph.initializer.extend(writer.initializers)
    return replaced


def as_tokens(given: Arrays, schema: Schema, names: Mapping[str, str]) -> Arrays:
    """Encoded samples, as the file takes them."""
    arrays = dict(given)
    for column in _texts(schema):
        ids, mask = _inputs_of(schema, column)
        raised = arrays.pop(names[column]).astype(np.int64)
        arrays |= {ids: np.maximum(raised - 1, 0), mask: np.minimum(raised, 1)}
    return arrays


def write_tokenizers(schema: Schema, onnx_file: Path) -> None:
    """Each cuts texts as the model does, and pads a batch to its longest. Another model's is not replaced."""
    from tokenizers import Tokenizer

    for number, (column, text) in enumerate(_texts(schema).items()):
        tokenizer = Tokenizer.from_str(open_tokenizer(text.tokenizer, text.shape[0]).to_str())
        padding = "<pad>" if tokenizer.token_to_id("[PAD]") is None else "[PAD]"
        tokenizer.enable_padding(pad_id=tokenizer.token_to_id(padding) or 0, pad_token=padding)
        content, path = tokenizer.to_str().encode(), onnx_file.with_name("tokenizer.json")
        if path.exists() and path.read_bytes() != content:
            path = onnx_file.with_name(f"{onnx_file.stem}.tokenizer{number or ''}.json")
        with replacing(path) as file:
            file.write(content)
        _log.info("The tokenizer for '%s' is %s.", column, path)
