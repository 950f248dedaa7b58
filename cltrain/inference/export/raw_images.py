"""The operators that `--raw-images` puts in front of a model, which make a photo of any size its input.

Runtimes differ in how their Resize smooths, and it cannot crop between pixels. So the file computes Pillow's
weights for the photo's size, and resizes each axis by a matrix product.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from PIL import Image

from cltrain.data.images.decode import read_pixels
from cltrain.data.schema import INPUT
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.inference.export.onnx_file import input_names
from cltrain.inference.export.preprocessing import Photos, photo_inputs
from cltrain.inference.imported.onnx_file import FACTS
from cltrain.inference.imported.reader import imported_inputs
from cltrain.inference.loading import LoadedModel
from cltrain.interop.onnx.exporter.evaluator import run_onnx
from cltrain.interop.onnx.exporter.writer import Writer

_LABEL, _READY = "photo:", "prepared:"
_FILTERS: dict[str, list[tuple[int, tuple[float, ...]]]] = {
    "bilinear": [(1, (-1, 1))],
    "bicubic": [(2, (-0.5, 2.5, -4, 2)), (1, (1.5, -2.5, 0, 1))],
}
"""Each is polynomials of the distance, with how far they reach, the widest first."""


def check_takes_photos(model: LoadedModel) -> None:
    if not (photos := photo_inputs(model)):
        raise InputError(f"--raw-images is for a model of photos, and {model.path} takes none. Leave it out.")
    if any(
        x.resized.decoding.value_range or x.resized.input_shape[-1] not in (1, 3) for x in photos.values()
    ):
        raise InputError(
            "--raw-images is for grey or colour in 8 bits, and this model takes more. Leave it out."
        )


def take_raw_images(proto: onnx.ModelProto, model: LoadedModel) -> None:
    graph = proto.graph
    for column, photos in photo_inputs(model).items():
        name, writer = input_names(model)[column], Writer("", 1)
        writer.label = _LABEL + name
        for node in graph.node:
            node.input[:] = [_READY + name if each == name else each for each in node.input]
        prepared = _prepared(writer, name, photos)
        nodes = [*writer.nodes, helper.make_node("Identity", [prepared], [_READY + name], writer.label)]
        for node in reversed(nodes):
            graph.node.insert(0, node)
        graph.initializer.extend(writer.initializers)
        # Sizes of one name must be equal, and two columns' photos need not be.
        prefix = f"{name}_" * (len(graph.input) > 1)
        shape: list[str | int] = [
            "batch",
            f"{prefix}height",
            f"{prefix}width",
            photos.resized.input_shape[-1],
        ]
        declared = helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, shape)
        next(each for each in graph.input if each.name == name).CopyFrom(declared)
        for entry in (entry for entry in proto.metadata_props if entry.key == FACTS):
            # Read back, it takes photos that are resized already, whatever the model inside it takes.
            facts = json.loads(entry.value)
            facts["data"] |= photos.resized.parts()[0].model_dump(mode="json") | {"imported": None}
            entry.value = json.dumps(facts, ensure_ascii=False)


def _prepared(writer: Writer, name: str, photos: Photos) -> str:
    op, scaling = writer.op, photos.scaling

    def rounded(x: str) -> str:
        half, black, white = (writer.constant(value, "f4") for value in (0.5, 0, 255))
        return op("Clip", op("Floor", op("Add", x, half)), black, white)

    rows, columns = _weights(writer, name, photos)
    x = writer.cast(op("Transpose", name, perm=(0, 3, 1, 2)), "float32")
    x = rounded(op("MatMul", rows, rounded(op("MatMul", x, op("Transpose", columns)))))
    if scaling and scaling.bgr:
        x = op("Gather", x, writer.integers(np.arange(photos.resized.input_shape[-1])[::-1]), axis=1)
    if scaling:
        mean, std = (
            writer.constant(np.reshape(each, (-1, 1, 1)), "f4") for each in (scaling.mean, scaling.std)
        )
        x = op("Div", op("Sub", x, mean), std)
    return x if photos.channels_first else op("Transpose", x, perm=(0, 2, 3, 1))


def _weights(writer: Writer, name: str, photos: Photos) -> list[str]:
    """For the rows and for the columns, a matrix (new, old)."""
    op, decoding, size = writer.op, photos.resized.decoding, photos.resized.input_shape[:2]

    def number(value: object) -> str:
        return writer.constant(value, "f4")

    def whole(x: str) -> str:
        return writer.cast(writer.cast(x, "int64"), "float64")

    def margin(outer: str, inner: str) -> str:
        return op("Div", op("Sub", outer, inner), writer.constant(2, "f8"))

    # Pairs of a height and a width. The `taken` part of the photo fills the `filled` part of the result.
    lengths = op("Shape", name, start=1, end=3)
    taken = old = writer.cast(lengths, "float64")
    filled = new = writer.constant(size, "f8")
    starts = margin(old, old)
    if decoding.interpolation and decoding.resize != "pad":
        cover = new
        if decoding.resize == "crop":  # One side is multiplied first, so that a whole result stays whole.
            swapped = [op("Gather", x, writer.integers([1, 0])) for x in (new, old)]
            cover = op("Max", whole(op("Div", op("Mul", old, swapped[0]), swapped[1])), new)
        filled = new = writer.constant(photos.size, "f8")
        start = op("Round" if decoding.rounds_to_even else "Floor", margin(cover, new))
        taken, starts = (op("Div", op("Mul", x, old), cover) for x in (new, start))
    elif decoding.resize == "crop":
        starts = margin(old, taken := op("Mul", new, op("ReduceMin", op("Div", old, new))))
    elif decoding.resize == "pad":
        filled = op("Round", op("Mul", old, op("ReduceMin", op("Div", new, old))))
        filled = op("Max", filled, writer.constant(1, "f8"))
    pairs = starts, whole(margin(new, filled)), filled, op("Div", taken, filled)
    matrices = []
    for axis, seen in enumerate(photos.size):
        length = op("Gather", lengths, writer.integers(axis))
        start, black, count, step = (
            op("Gather", writer.cast(x, "float32"), writer.integers(axis)) for x in pairs
        )
        places = op("Sub", number(np.arange(seen)[:, None] + 0.5), black)
        sources = writer.cast(op("Range", writer.integers(0), length, writer.integers(1)), "float32")
        apart = op("Sub", op("Add", sources, number(0.5)), op("Add", start, op("Mul", places, step)))
        weights = _filter(writer, op("Div", op("Abs", apart), op("Max", step, number(1))), photos.filter)
        weights = op("Div", weights, op("ReduceSum", weights, writer.integers([1])))
        is_filled = op("And", op("Greater", places, number(0)), op("Less", places, count))
        matrices.append(op("Where", is_filled, weights, number(0)))
    return matrices


def _filter(writer: Writer, distances: str, name: str) -> str:
    op, result = writer.op, writer.constant(0, "f4")
    for reach, coefficients in _FILTERS[name]:
        value, *rest = (writer.constant(each, "f4") for each in coefficients)
        for each in rest:
            value = op("Add", op("Mul", value, distances), each)
        result = op("Where", op("Less", distances, writer.constant(reach, "f4")), value, result)
    return result


def check_and_remove_resizing(proto: onnx.ModelProto, model: LoadedModel) -> None:
    """Raises a ValueError unless a photo becomes what `predict` makes of it. The rest then takes that."""
    graph, names = proto.graph, input_names(model)
    if not (nodes := [node for node in graph.node if node.name.startswith(_LABEL)]):
        return
    photos, draw = {names[column]: x for column, x in photo_inputs(model).items()}, np.random.default_rng(0)
    given = {
        x: draw.integers(64, 192, size=(1, 301, 117, photos[x].resized.input_shape[-1]), dtype="u1")
        for x in photos
    }
    outputs = [onnx.ValueInfoProto(name=_READY + name) for name in photos]
    constants = [each for each in graph.initializer if each.name.startswith(_LABEL)]
    front = helper.make_model(
        helper.make_graph(nodes, "", [], outputs, constants), opset_imports=proto.opset_import
    )
    for (name, each), found in zip(photos.items(), run_onnx(front, given).values(), strict=True):
        expected, level = (
            _as_predict_reads(given[name][0], each, model),
            1 / min(each.scaling.std) if each.scaling else 1,
        )
        if found.shape != expected.shape or not abs(found - expected).max() < 2.5 * level:
            raise ValueError(f"its '{name}' is not resized as the model's photos are")
    del graph.node[: len(nodes)]
    for node in graph.node:
        node.input[:] = [each.removeprefix(_READY) for each in node.input]


def _as_predict_reads(pixels: Array, photos: Photos, model: LoadedModel) -> Array:
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(
            path := Path(folder, "a.png")
        )
        if imported_inputs(model.schema):
            return next(model.reader.read_chunks([path], model.schema)).inputs[INPUT]
        return read_pixels(str(path), photos.resized.input_shape, photos.resized.decoding)[None]
