"""Infers the input shape of a list of netcl's layers, which its files do not record."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cltrain.engine.graph.dtypes import Shape
from cltrain.interop.netcl.layers import BatchNorm2d, Conv2d, Flatten, Linear, MaxPool2d, NetclLayer

_COMMON_SIDES = (28, 32, 224)
_ANY_SIDE = 32


@dataclass(frozen=True)
class Shapes:
    input: Shape
    """(features,), or the likeliest (channels, height, width)."""
    flattened_channels: int
    """The channels of the image that is flattened for the first Linear."""


def infer_shapes(layers: Sequence[NetclLayer]) -> Shapes:
    """Raises a ValueError for layers that do not fit one another."""
    first, last = _check_widths(layers)
    features = next((each.in_features for each in layers if isinstance(each, Linear)), None)
    windows = [each for each in layers if isinstance(each, Conv2d | MaxPool2d)]
    if features is None:
        if first is None:
            raise ValueError("no layer has weights. Add a Conv2d or a Linear.")
        side = max(_ANY_SIDE, _sides(windows, 1).start)
        return Shapes((first, side, side), 1)
    if first is None or last is None:
        flattens = any(isinstance(each, Flatten) for each in layers)
        square = [n for n in (1, 3) if features >= 16 * n and n * math.isqrt(features // n) ** 2 == features]
        if not windows and not (flattens and square):
            return Shapes((features,), 1)
        first = last = square[0] if square else 1
    positions = features // last
    height = next(n for n in range(math.isqrt(positions), 0, -1) if positions % n == 0)
    return Shapes((first, *(_likeliest(_sides(windows, n)) for n in (height, positions // height))), last)


def _check_widths(layers: Sequence[NetclLayer]) -> tuple[int | None, int | None]:
    """The channels of the input and of the last image, where a layer names them."""
    first = channels = features = None
    is_image = is_flat = False
    for index, layer in enumerate(layers):
        where = f"layer {index} ({layer.kind})"
        if isinstance(layer, Conv2d | BatchNorm2d | MaxPool2d):
            if is_flat:
                raise ValueError(f"{where} takes images, but follows Flatten or Linear. Move it before them.")
            is_image = True
        if isinstance(layer, Conv2d | BatchNorm2d):
            taken = layer.in_channels if isinstance(layer, Conv2d) else layer.num_features
            if channels not in (None, taken):
                raise ValueError(f"{where} takes {taken} channels, but is given {channels}.")
            first, channels = first or taken, layer.out_channels if isinstance(layer, Conv2d) else taken
            if isinstance(layer, Conv2d) and math.gcd(taken, channels) % layer.groups:
                raise ValueError(
                    f"{where}: {layer.groups} groups do not divide {taken} and {channels} channels."
                )
        elif isinstance(layer, Linear):
            if is_image and not is_flat:
                raise ValueError(f"{where} is given images. Put a Flatten before it.")
            if layer.in_features % (channels or 1) if features is None else layer.in_features != features:
                given = features or f"a multiple of {channels}"
                raise ValueError(f"{where} takes {layer.in_features} features, but is given {given}.")
            features = layer.out_features
        is_flat = is_flat or isinstance(layer, Flatten | Linear)
    return first, channels


def _sides(windows: Sequence[Conv2d | MaxPool2d], final: int) -> range:
    """The lengths that these layers shrink to `final`. Strides round down, so there are several."""
    low = high = final
    for layer in reversed(windows):
        gap, pad = (layer.dilation, layer.pad) if isinstance(layer, Conv2d) else (1, 0)
        reach = gap * (layer.kernel_size - 1) + 1 - 2 * pad
        low, high = max((low - 1) * layer.stride + reach, 1), high * layer.stride + reach - 1
        if not low <= min(high, 2**31):
            raise ValueError("no size of image fits these layers. Check the first Linear's in_features.")
    return range(low, high + 1)


def _likeliest(sides: range) -> int:
    """A common size, else the one that halves most often."""
    multiples = (sides[-1] >> bits << bits for bits in range(sides[-1].bit_length(), -1, -1))
    return next(side for side in (*_COMMON_SIDES, *multiples) if side in sides)
