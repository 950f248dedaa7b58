"""The last layer of an anchor-free detector."""

import math

import numpy as np
from pydantic import Field, PositiveInt

from cltrain.engine import Tensor, concat, constant, exp, minimum
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import ShapeError
from cltrain.nn.initializers import Initializer
from cltrain.nn.layer import Layer, Scope, expect_axes, show_shape

_FIRST_SCORES = 3
"""The sum of a map's scores before training. With more, the points without an object drown a rare class."""
_LONGEST_REACH = math.log(1000)


class PredictBoxes(Layer):
    """Predicts a box and a score for each class at every point of one or more feature maps, as FCOS does.

    Shape: (batch, height, width, channels) -> (batch, points, 8 + classes). A point has its box's left, top,
    right and bottom, its cell's x, y, width and height, all as shares of the image, and then the logits.
    """

    reads = ("levels", "image")
    known_as = ("detect", "detection_head")

    classes: PositiveInt
    """How many there are: `$outputs`."""
    levels: list[str] = Field(default_factory=list)
    """The names of further feature maps with as many channels."""
    image: str = "input"
    """The name of the image, from whose size the maps' strides follow."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        maps, image = [x, *map(scope.output, self.levels)], scope.output(self.image)
        for each in (image, *maps):
            expect_axes(each, "height", "width", "channels")
        batch, channels = x.shape[0], x.shape[3]
        for name, each in zip(self.levels, maps[1:], strict=True):
            if each.shape[3] != channels:
                raise ShapeError(
                    f"expected '{name}' to have {channels} channels, found {show_shape(each.shape)}"
                )
        # One weight for all maps, so that `init_from` can leave the whole of an old head behind.
        shape = (len(maps), channels, 4 + self.classes)
        kernel = scope.weight("kernel", shape, Initializer.parse({"normal": {"stddev": 0.01}}))
        bias = scope.weight("bias", (len(maps), 4 + self.classes), "zeros")
        parts = []
        for level, each in enumerate(maps):
            points = each.reshape(batch, -1, channels)
            odds = min(_FIRST_SCORES / (points.shape[1] * self.classes), 0.1)
            parts.append(points @ kernel[level] + (bias[level] + np.log([*[2] * 4, *[odds] * self.classes])))
        raw = concat(parts, 1)
        cells = np.concatenate([_cells(each.shape[1:3], image.shape[1:3]) for each in maps])
        # Each edge is measured from the cell's opposite one, so a tiny box may miss the cell's centre.
        outwards = np.tile(cells[:, 2:], 2) * [-1, -1, 1, 1]
        reach = exp(minimum(raw[..., :4], _LONGEST_REACH))
        boxes = reach * outwards + (np.tile(cells[:, :2], 2) - outwards / 2)
        return concat([boxes, constant(cells).broadcast_to(boxes.shape), raw[..., 4:]], 2)


def _cells(shape: Shape, image: Shape) -> Array:
    """A stride is a power of two if one gives that many cells, the last of which may overhang the image."""
    sides = []
    for count, pixels in zip(shape, image, strict=True):
        stride = 2 ** round(math.log2(pixels / count))
        sides.append(stride / pixels if abs(pixels / stride - count) < 1 else 1 / count)
    places = np.indices(shape).reshape(2, -1).T
    return np.hstack([((places + 0.5) * sides)[:, ::-1], np.broadcast_to(sides[::-1], places.shape)])
