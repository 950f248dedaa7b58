"""How arrays hold boxes, and how much boxes overlap.

Corners are left, top, right and bottom, as shares of the image's width and height. Along the last axis:

- a true box has its corners, its state and its class;
- a detection has its corners, its score and its class;
- a point of a detector's output has its corners, the x, y, width and height of its cell, and a logit for
  each class.

Rows of zeros pad the first two to a common length.
"""

import numpy as np

from cltrain.engine import Tensor, maximum, minimum
from cltrain.engine.graph.dtypes import Array

STATE = SCORE = 4
CLASS, BOX_VALUES = 5, 6
OBJECT, IGNORED = 1, -1
"""States. An ignored box is difficult or a crowd: to find it and to miss it are both no mistake."""
CELL, LOGITS = 4, 8
_TINY = 1e-12


def corners(boxes: Tensor) -> list[Tensor]:
    return [boxes[..., side] for side in range(4)]


def area(left: Tensor, top: Tensor, right: Tensor, bottom: Tensor) -> Tensor:
    return maximum(right - left, 0.0) * maximum(bottom - top, 0.0)


def iou(first: Tensor, second: Tensor, generalized: bool = False) -> Tensor:
    """Intersection over union. Generalised (Rezatofighi et al., 2019), it ranks boxes that are apart."""
    a, b = corners(first), corners(second)
    shared = area(*map(maximum, a[:2], b[:2]), *map(minimum, a[2:], b[2:]))
    union = area(*a) + area(*b) - shared + _TINY
    if not generalized:
        return shared / union
    hull = area(*map(minimum, a[:2], b[:2]), *map(maximum, a[2:], b[2:])) + _TINY
    return shared / union - 1 + union / hull


def overlaps(first: Array, second: Array, within: bool = False) -> Array:
    """For each pair of one class, the IoU, or the share of the first that is `within` the second."""
    a, b = np.ascontiguousarray(first.T)[:, :, None], np.ascontiguousarray(second.T)[:, None]
    width, height = ((np.minimum(a[x + 2], b[x + 2]) - np.maximum(a[x], b[x])).clip(0) for x in (0, 1))
    shared, (own, other) = width * height, ((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b))
    return shared / np.maximum(own if within else own + other - shared, _TINY) * (a[CLASS] == b[CLASS])


def objects_by_class(boxes: Array, classes: int) -> Array:
    return np.bincount(boxes[boxes[..., STATE] == OBJECT][:, CLASS].astype(int), minlength=classes)
