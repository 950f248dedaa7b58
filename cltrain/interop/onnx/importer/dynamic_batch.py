"""Runs a file that was written for one batch size, usually 1, at another.

Such a file spells its batch out in every Reshape. So the graph is first traced at its own size, and an axis
that is now longer than it was then holds the batch.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from cltrain.engine.graph.dtypes import Shape
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.graph import Operation
from cltrain.interop.onnx.importer.values import Permuted, Value

_MIXING = "the file is written for a batch of {}, and this would mix samples. Export it with a dynamic batch"


@dataclass
class DynamicBatch:
    written: int
    batch: int
    shapes: Mapping[str, Shape]
    """The shape of every value at the file's own batch size."""
    _innermost: set[str] = field(default_factory=set)
    """The values in which the batch is merged into an axis as its inner part: (steps * batch, width)."""

    def axes(self, name: str, value: Value) -> list[int]:
        """The axes of this value that hold the batch."""
        pairs = zip(self.shapes[name], value.shape, strict=True) if isinstance(value, Permuted) else ()
        return [axis for axis, (then, now) in enumerate(pairs) if then != now]

    def check_unmixed(self, name: str, value: Value, axes: range) -> None:
        if set(axes).intersection(self.axes(name, value)):
            raise ShapeError(_MIXING.format(self.written))

    def output_shape(self, node: Operation, x: Value) -> Shape | None:
        """The shape of the node's result; None if x is the same for all samples."""
        (source, *_), (result,) = node.inputs, node.outputs
        old, new, axes = self.shapes[source], self.shapes[result], self.axes(source, x)
        if not axes:
            return None
        outer = math.prod(old[: axes[0]]) * (old[axes[0]] // self.written if source in self._innermost else 1)
        starts = [axis for axis in range(len(new)) if math.prod(new[:axis]) == outer]
        ends = [axis for axis in range(len(new)) if math.prod(new[: axis + 1]) == outer * self.written]
        # The last axis holds features, so the batch joins the one before it.
        leads = [axis for axis in starts if axis in ends or axis < len(new) - 1 or outer == 1]
        if len(axes) > 1 or not (leads or ends):
            raise ShapeError(_MIXING.format(self.written))
        axis = (leads or ends)[0]
        if not leads:
            self._innermost.add(result)
        return (*new[:axis], new[axis] * self.batch // self.written, *new[axis + 1 :])

    def check_outputs(
        self, node: Operation, inputs: Mapping[str, Value], outputs: Mapping[str, Value]
    ) -> None:
        """Checks that what came from each sample still has a part for each."""
        if not any(self.axes(name, inputs[name]) for name in node.inputs if name):
            return
        for name, value in outputs.items():
            in_step = math.prod(value.shape) * self.written == math.prod(self.shapes[name]) * self.batch
            if isinstance(value, Permuted) and not in_step:
                raise ShapeError(_MIXING.format(self.written))
            if node.kind not in ("Reshape", "Squeeze") and self._innermost.intersection(node.inputs):
                self._innermost.add(name)
