"""netcl's layers, with its own names and defaults."""

from collections.abc import Callable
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
