"""netcl's layers, with its own names and defaults, and the input shape that its files do not record."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cltrain.engine.graph.dtypes import Shape

MAX_LAYERS = 2000
Count = Annotated[int, Field(ge=1, lt=2**31)]


class NetclLayer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def arrays(self) -> dict[str, Shape]:
        """What a model file holds for it."""
        return {}


class Conv2d(NetclLayer):
    in_channels: Count
    out_channels: Count
    kernel_size: Count
    stride: Count = 1
    pad: Annotated[int, Field(ge=0, lt=2**31)] = 0
    bias: bool = True
    dilation: Count = 1
    groups: Count = 1

    @property
    def arrays(self) -> dict[str, Shape]:
        kernel = (self.out_channels, self.in_channels // self.groups, self.kernel_size, self.kernel_size)
        return {"weight": kernel} | ({"bias": (self.out_channels,)} if self.bias else {})


class Linear(NetclLayer):
    in_features: Count
    out_features: Count
    bias: bool = True

    @property
    def arrays(self) -> dict[str, Shape]:
        kernel: dict[str, Shape] = {"weight": (self.in_features, self.out_features)}
        return kernel | ({"bias": (self.out_features,)} if self.bias else {})


class BatchNorm2d(NetclLayer):
    num_features: Count
    momentum: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The batch's share of the new running statistics."""
    eps: Annotated[float, Field(gt=0)] = 1e-5

    @property
    def arrays(self) -> dict[str, Shape]:
        return dict.fromkeys(("gamma", "beta", "running_mean", "running_var"), (self.num_features,))


class MaxPool2d(NetclLayer):
    kernel_size: Count = 2
    stride: Count = 2
    """It does not follow `kernel_size`."""


class Dropout(NetclLayer):
    p: Annotated[float, Field(ge=0, lt=1)] = 0.5
    seed: int | None = None


class LeakyReLU(NetclLayer):
    negative_slope: Annotated[float, Field(ge=0)] = 0.01


class ReLU(NetclLayer):
    pass


class Sigmoid(NetclLayer):
    pass


class Tanh(NetclLayer):
    pass


class Flatten(NetclLayer):
    """In the order channels, height, width."""


_KINDS = {kind.__name__: kind for kind in NetclLayer.__subclasses__()}


def parse_layers(entries: Any) -> list[NetclLayer]:
    """Raises a ValueError that lists the mistakes."""
    if not isinstance(entries, list) or not entries:
        raise ValueError("""expected netcl's list of layers, such as [{"type": "ReLU", "args": {}}].""")
    if len(entries) > MAX_LAYERS:
        raise ValueError(f"it has over {MAX_LAYERS:,} entries, which is the limit for netcl's layers.")
    mistakes: list[str] = []
    layers = [_parse(entry, f"layer {index}", mistakes.append) for index, entry in enumerate(entries)]
    if mistakes:
        raise ValueError(
            "\n  ".join(mistakes[:10] + ["There are more mistakes than these."] * (len(mistakes) > 10))
        )
    return [layer for layer in layers if layer]


def _parse(entry: Any, where: str, report: Callable[[str], None]) -> NetclLayer | None:
    if not isinstance(entry, dict) or not {"type"} <= set(entry) <= {"type", "args"}:
        report(f"""{where}: expected netcl's {{"type": ..., "args": {{...}}}}, found {entry!r:.60}.""")
    elif (kind := _KINDS.get(str(entry["type"]))) is None:
        report(f"{where}: unknown type {entry['type']!r:.60}. The types are: {', '.join(_KINDS)}.")
    elif not isinstance(args := {} if entry.get("args") is None else entry["args"], dict):
        report(f"{where} ({kind.__name__}): expected its args by name, found {args!r:.60}.")
    else:
        try:
            return kind.model_validate(args)
        except ValidationError as failure:
            for error in failure.errors():
                report(f"{where} ({kind.__name__}): {_explain(kind, error)}")
    return None


def _explain(kind: type[NetclLayer], error: Any) -> str:
    name = f"{error['loc'][0]!r:.60}"
    if error["type"] == "missing":
        return f"{name} is missing."
    if error["type"] == "extra_forbidden":
        return f"unknown argument {name}. It takes: {', '.join(kind.model_fields) or 'none'}."
    return f"{error['msg'].replace('Input', name, 1)}, found {error['input']!r:.60}."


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
