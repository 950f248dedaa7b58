"""A model from an ONNX file, as one layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.traversal import topological
from cltrain.errors import InputError, ShapeError
from cltrain.formats import reading
from cltrain.nn.building.tree import Assets
from cltrain.nn.initializers import Draw
from cltrain.nn.layer import Layer, Scope, show_shape

if TYPE_CHECKING:
    from cltrain.interop.onnx.importer.graph import ImportedGraph
    from cltrain.interop.onnx.importer.running import Host

GRAPH = "graph"


class Onnx(Layer):
    """A model from an ONNX file, or its part up to `output`. Training starts from the file's weights.

    Its input and output are channels-last here, whatever they are in the file.
    """

    reads = ("inputs",)
    hints: ClassVar = {
        "with": "inputs",
        "file": "path",
        "weights": "path",
        "outputs": "output",
        "layer": "output",
    }

    path: Path
    """The .onnx file. It is read when a run starts; checkpoints do without it."""
    output: str | Annotated[list[str], Field(min_length=1)] | None = None
    """The value or node at which to stop; by default the file's first output. Of a list, the first goes on as
    the running value, and later layers can read each as `LAYER.NAME`."""
    inputs: list[str] | None = None
    """Earlier outputs for the file's further inputs, in its order. The running value is its first."""
    data_format: Literal["auto", "channels_first", "channels_last"] = "auto"
    """Where the file's input and output have their channels. By default its convolutions tell."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        from cltrain.interop.onnx.importer.files import load_model
        from cltrain.interop.onnx.importer.reading import UnknownOutput, read_graph
        from cltrain.interop.onnx.importer.running import Host
        from cltrain.interop.onnx.importer.serialization import from_skeleton, to_skeleton

        arrays: dict[str, Array] = {}

        def read() -> bytes:
            model = load_model(self.path)
            wanted = self.output or model.graph.output[0].name
            with reading(self.path):
                whole = read_graph(model, wanted if isinstance(wanted, list) else [wanted])
            arrays.update(whole.arrays)
            return to_skeleton(whole)

        def stored(name: str) -> Draw:
            return lambda shape, generator: arrays[name]

        def indices(ids: Tensor, limit: int) -> Tensor:
            sources = {node for node in topological([ids]) if node.op == "input"}
            return scope.indices(ids, limit) if sources.isdisjoint(weights.values()) and sources else ids

        try:
            graph = from_skeleton(scope.asset(GRAPH, read))
        except InputError as error:
            option = "output" if isinstance(error.__cause__, UnknownOutput) else "path"
            raise self.error(str(error), option) from None
        weights = {
            each.name: scope.weight(each.name, each.shape, stored(each.name), each.trainable)
            for each in graph.weights.values()
        }
        host = Host(
            update=scope.update if scope.training and not scope.frozen else None,
            uniform=scope.uniform if scope.training else None,
            indices=indices,
        )
        results = self._apply(graph, [x, *map(scope.output, self.inputs or [])], weights, host)
        for name, result in zip(self.output if isinstance(self.output, list) else [], results, strict=False):
            scope.publish(name, result)
        return results[0]

    def _apply(
        self, graph: ImportedGraph, xs: list[Tensor], weights: dict[str, Tensor], host: Host
    ) -> list[Tensor]:
        from cltrain.interop.onnx.importer.graph import takes_channels_first
        from cltrain.interop.onnx.importer.running import apply_graph
        from cltrain.interop.onnx.importer.values import Permuted, channels_last, tensor_of

        if len(graph.inputs) != len(xs):
            raise self.error(
                f"'{graph.outputs[0]}' follows from the file's inputs "
                f"{', '.join(graph.inputs) or 'not at all'}, "
                f"but the layer is given {len(xs)}. List an earlier output for each after the first.",
                "inputs",
            )
        given, images, results = [], [], []
        for (name, declared), x in zip(graph.inputs.items(), xs, strict=True):
            is_first = self.data_format == "channels_first" or (
                self.data_format == "auto" and takes_channels_first(graph, name)
            )
            x = x[:, 0] if x.shape[1:] == (1,) and len(declared.shape or ()) == 1 else x
            given.append(Permuted(x, channels_last(x.ndim)) if is_first else Permuted.plain(x))
            images += [x.shape] * is_first
            if (shape := declared.shape) is not None:
                _check_input(x, (shape[0], *shape[2:], *shape[1:2]) if is_first else shape)
        for name, y in zip(graph.outputs, apply_graph(graph, given, weights, host), strict=True):
            if y.shape[:1] != xs[0].shape[:1]:
                raise ShapeError(
                    f"expected '{name}' to have a row for each sample, found the shape {y.shape} "
                    f"for {xs[0].shape[0]} samples"
                )
            seems_first = y.order == channels_last(y.ndim) or any(
                _ends_in_positions(y.shape, x) for x in images
            )
            moves = y.ndim > 2 and (seems_first if self.data_format == "auto" else bool(images))
            result = tensor_of(y, channels_last(y.ndim) if moves else None).astype("float32")
            results.append(result if result.ndim > 1 else result[:, None])
        return results


def stored_graphs(assets: Assets) -> dict[str, ImportedGraph]:
    """Of a network's `onnx` layers, by their names."""
    graphs = {}
    for name, content in assets.contents.items():
        if name.endswith(f"/{GRAPH}"):
            from cltrain.interop.onnx.importer.serialization import from_skeleton

            graphs[name.removesuffix(f"/{GRAPH}")] = from_skeleton(content)
    return graphs


def _ends_in_positions(output: Shape, image: Shape) -> bool:
    """Whether its last two axes have the image's proportions, more nearly than the two before the last.

    Reshapes, as around attention, hide what the convolutions said of the layout.
    """
    if len(output) != 4 or len(image) != 4:
        return False
    middle, last = (abs(math.log(output[a] * image[2] / (output[a + 1] * image[1]))) for a in (1, 2))
    return last < middle


def _check_input(x: Tensor, declared: Sequence[int | None]) -> None:
    """Heights, widths and lengths may differ from the file's, as far as its operators allow."""
    if len(declared) != x.ndim or (x.ndim > 2 and declared[-1] not in (None, x.shape[-1])):
        expected = ", ".join(["batch", *(str(n or "any") for n in declared[1:])])
        advice = f". Give the source 'channels: {declared[-1]}'" if len(declared) == x.ndim == 4 else ""
        raise ShapeError(f"the file takes input ({expected}), found {show_shape(x.shape)}{advice}")
