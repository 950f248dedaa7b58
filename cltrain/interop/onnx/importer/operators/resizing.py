"""Resize and Upsample: along each axis, every new value is a weighted sum of a few old ones."""

import functools
import math
import operator as python
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from cltrain import engine
from cltrain.engine import Tensor, gather, where
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.running import Call, operator
from cltrain.interop.onnx.importer.values import Permuted, Value, as_constant, as_permuted, axis_of

_MAX_TAPS = 256
_ROUNDING: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    old: int
    new: int
    scale: float
    region: tuple[float, float] = (0, 1)


@dataclass(frozen=True)
class _Method:
    """Resize's attributes, with their defaults."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0
    extrapolation_value: float = 0.0
    keep_aspect_ratio_policy: str = "stretch"

    @property
    def crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def places(self, axis: _Axis) -> Array:
        """Where each new value lies among the old ones."""
        steps, last, (start, end) = np.arange(axis.new), axis.old - 1, axis.region
        exact = axis.old * axis.scale
        centres = (steps + 0.5) / axis.scale - 0.5
        shares = steps / (axis.new - 1) if axis.new > 1 else None
        return {
            "half_pixel": centres,
            "half_pixel_symmetric": centres + axis.old / 2 * (1 - axis.new / exact),
            "pytorch_half_pixel": centres if axis.new > 1 else steps * 0.0,
            "tf_half_pixel_for_nn": centres + 0.5,
            "asymmetric": steps / axis.scale,
            "align_corners": steps * 0.0 if shares is None else shares * last,
            "tf_crop_and_resize": last
            * (start + (end - start) * (steps + 0.5 if shares is None else shares)),
        }[self.coordinate_transformation_mode]

    def taps(self, call: Call, axis: _Axis) -> tuple[Array, Array]:
        """The old positions and their weights, both as (taps, new)."""
        call.budget.spend(16 * axis.new)
        places = self.places(axis)
        if self.mode == "nearest":
            rows = _ROUNDING[self.nearest_mode](places.round(5))[None]
            return np.clip(rows, 0, axis.old - 1).astype(np.int32), np.ones(rows.shape)
        squeeze = min(axis.scale, 1) if self.antialias else 1
        reach = math.ceil({"linear": 1, "cubic": 2}[self.mode] / squeeze)
        if 2 * reach > _MAX_TAPS:
            raise ShapeError(f"antialiasing over more than {_MAX_TAPS} values is not supported")
        call.budget.spend(2 * reach * axis.new)
        rows = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
        d, a = abs(rows - places) * squeeze, self.cubic_coeff_a
        cubic = np.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2 * (d < 2))
        weights = np.maximum(1 - d, 0) if self.mode == "linear" else cubic
        if self.exclude_outside:
            weights = weights * ((rows >= 0) & (rows < axis.old))
        return np.clip(rows, 0, axis.old - 1).astype(np.int32), weights / weights.sum(0)


def _enlarges(call: Call, method: _Method, axis: _Axis) -> bool:
    """Whether the engine's own enlargement, which is only views, gives the same."""
    if axis.new % axis.old or method.crops:
        return False
    own = _Method("nearest", "asymmetric", "floor") if method.mode == "nearest" else _Method("linear")
    theirs, ours = method.taps(call, axis), own.taps(call, _Axis(axis.old, axis.new, axis.new / axis.old))
    return all(np.array_equal(a, b) for a, b in zip(theirs, ours, strict=True))


def _resized(call: Call, x: Permuted, axes: dict[int, _Axis], method: _Method) -> Permuted:
    changed = {x.tensor_axis(a): each for a, each in axes.items() if each.scale != 1 or each.region != (0, 1)}
    y = x.tensor
    if y.ndim == 4 and {*changed} <= {1, 2} and all(_enlarges(call, method, a) for a in changed.values()):
        height, width = (changed[a].new if a in changed else y.shape[a] for a in (1, 2))
        is_nearest = method.mode == "nearest"
        return x.like(engine.resize(y, (height, width), "nearest" if is_nearest else "bilinear"))
    inside: list[Array] = []
    for held, axis in changed.items():
        spread = (-1, *(1,) * (y.ndim - 1 - held))
        terms: list[Tensor] = [
            gather(y, rows, held) if (weights == 1).all() else gather(y, rows, held) * weights.reshape(spread)
            for rows, weights in zip(*method.taps(call, axis), strict=True)
        ]
        y, places = functools.reduce(python.add, terms), method.places(axis)
        inside += [((places >= 0) & (places <= axis.old - 1)).reshape(spread)] if method.crops else []
    for mask in inside:
        y = where(engine.constant(mask), y, method.extrapolation_value)
    return x.like(y)


def _numbers(value: Value | Sequence[float] | None, what: str) -> list[float]:
    return [] if value is None else as_constant(value, what).reshape(-1)[:128].tolist()


def _scaled(old: int, scale: float, region: tuple[float, float] = (0, 1)) -> _Axis:
    # In float32, as runtimes do: 10 * 0.7 is then 7.
    return _Axis(old, int(np.float32(old * (region[1] - region[0])) * np.float32(scale)), scale, region)


@operator("Upsample")
def upsample(call: Call, value: Value, scales: Value | Sequence[float], mode: str = "nearest") -> Value:
    axes = dict(
        enumerate(_scaled(*each) for each in zip(value.shape, _numbers(scales, "scales"), strict=True))
    )
    return _resized(call, as_permuted(value), axes, _Method(mode, "asymmetric", "floor"))


@operator("Resize", also=[each.name for each in fields(_Method)])
def resize(
    call: Call,
    value: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    axes: Sequence[int] | None = None,
    **attributes: Any,
) -> Value:
    x, method = as_permuted(value), _Method(**attributes)
    if call.opset < 11:  # It was Upsample under a new name, with the scales second.
        factors = _numbers(roi, "scales")
        if method.mode == "nearest" and min(factors) < 1:
            raise ShapeError("opset 10 does not say how to shrink by 'nearest'. Export for opset 11 or later")
        return upsample(call, value, factors, method.mode)
    along = [axis_of(x, axis) for axis in axes or range(x.ndim)]
    olds = [x.shape[axis] for axis in along]
    factors, news = _numbers(scales, "scales"), _numbers(sizes, "sizes")
    corners = _numbers(roi, "roi") if method.crops else [0] * len(along) + [1] * len(along)
    regions = list(zip(corners[: len(along)], corners[len(along) :], strict=True))
    if news:
        if call.dynamic_batch and 0 in along:
            news[along.index(0)] = x.shape[0]
        factors = [new / old for new, old in zip(news, olds, strict=True)]
        if (policy := method.keep_aspect_ratio_policy) != "stretch":
            factor = {"not_larger": min(factors), "not_smaller": max(factors)}[policy]
            factors, news = [factor] * len(olds), [int(old * factor + 0.5) for old in olds]
        found = [_Axis(*each) for each in zip(olds, map(int, news), factors, regions, strict=True)]
    else:
        found = [_scaled(*each) for each in zip(olds, factors, regions, strict=True)]
    return _resized(call, x, dict(zip(along, found, strict=True)), method)
