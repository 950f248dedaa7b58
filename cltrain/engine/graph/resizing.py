"""Resampling of channels-last images, with PyTorch's coordinates."""

from typing import Literal

import numpy as np

from cltrain.engine.graph.composites import composite
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.ops import concat, gather
from cltrain.engine.graph.spatial import Pair, check_images
from cltrain.engine.graph.tensor import Tensor
from cltrain.errors import ShapeError

Interpolation = Literal["nearest", "nearest_exact", "bilinear"]


def resize(
    x: Tensor,
    size: Pair,
    method: Interpolation = "nearest",
    align_corners: bool = False,
    scales: tuple[float, float] | None = None,
) -> Tensor:
    """The images at a new height and width.

    `nearest` matches the pixels' corners, and the other two their centres. `scales` are the factors
    from which `size` was rounded down, if it was.
    """
    check_images(x.shape)
    if align_corners and method != "bilinear":
        raise ShapeError(f"align_corners needs bilinear interpolation, found {method}")
    scales = scales or (size[0] / x.shape[1], size[1] / x.shape[2])
    factors = size[0] // x.shape[1], size[1] // x.shape[2]
    x = result = x.astype("float32")
    if scales == factors and not align_corners:
        for axis, factor in enumerate(factors, 1):
            result = _enlarge(result, axis, factor, blend=method == "bilinear")
        return composite("enlarge", result, [x], factors=factors, blend=method == "bilinear")
    for axis, (length, scale) in enumerate(zip(size, scales, strict=True), 1):
        result = _sample(result, axis, _sources(x.shape[axis], length, scale, method, align_corners))
    return result


def _along(x: Tensor, axis: int, values: Array) -> Array:
    return values.reshape(-1, *(1,) * (x.ndim - 1 - axis))


def _enlarge(x: Tensor, axis: int, factor: int, blend: bool) -> Tensor:
    """A whole factor needs only views, so that it fuses, and its gradient is no scatter."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    y = x = x.reshape(*before, length, 1, *after)
    if blend and factor > 1 and length > 1:
        first, but_last, but_first, last = (
            x[(*[slice(None)] * axis, part)]
            for part in (slice(1), slice(-1), slice(1, None), slice(-1, None))
        )
        offsets = _along(x, axis + 1, (np.arange(factor) + 0.5) / factor - 0.5)
        y = (
            x * (1 - abs(offsets))
            + concat([first, but_last], axis) * np.maximum(-offsets, 0)
            + concat([but_first, last], axis) * np.maximum(offsets, 0)
        )
    return y.broadcast_to((*before, length, factor, *after)).reshape(*before, length * factor, *after)


def _sources(old: int, new: int, scale: float, method: Interpolation, align_corners: bool) -> Array:
    """Where each new pixel lies among the old ones. In float32, so that ties fall as PyTorch's do."""
    pixels, step = np.arange(new, dtype=np.float32), np.float32(1 / scale)
    if align_corners:
        places = np.linspace(0, old - 1, new)
    elif method == "bilinear":
        places = (pixels + 0.5) * step - 0.5
    else:
        places = np.floor((pixels + 0.5 if method == "nearest_exact" else pixels) * step)
    return np.clip(places, 0, old - 1)


def _sample(x: Tensor, axis: int, places: Array) -> Tensor:
    if np.array_equal(places, np.arange(x.shape[axis])):
        return x
    below = places.astype(np.int32)
    share = _along(x, axis, places - below)
    if not share.any():
        return gather(x, below, axis)
    above = np.minimum(below + 1, x.shape[axis] - 1)
    return gather(x, below, axis) * (1 - share) + gather(x, above, axis) * share
