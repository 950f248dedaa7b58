"""Layers that join the running value with named outputs, and skip connections."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from cltrain.engine import Tensor, concat, full
from cltrain.errors import ShapeError
from cltrain.nn.layer import Layer, Layers, Scope, sample_axis, show_shape
from cltrain.nn.layers.convolution import Conv2d
from cltrain.nn.layers.core import Dense
from cltrain.nn.layers.normalization import BatchNorm


def joint_mask(scope: Scope, parts: Sequence[Tensor]) -> Tensor | None:
    """A position is padding if it is in all the parts that have a mask."""
    masks = [mask for part in parts if (mask := scope.mask(part)) is not None]
    return functools.reduce(operator.or_, masks) if masks else None


class Join(Layer, abstract=True):
    is_pointwise = True
    reads = ("with",)

    # `with` is a keyword, so it cannot be declared as the other options are.
    __annotations__ = {
        "with": Annotated[
            str | Annotated[list[str], Field(min_length=1)],
            Field(description="The name of an earlier output, or a list of them."),
        ]
    }

    def others(self, scope: Scope) -> list[tuple[str, Tensor]]:
        names = getattr(self, "with")
        return [(name, scope.output(name)) for name in ([names] if isinstance(names, str) else names)]

    def combine(self, scope: Scope, x: Tensor, operation: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        for name, other in self.others(scope):
            rank = max(x.ndim, other.ndim)
            a, b = (_spread(scope, part, rank) for part in (x, other))
            if any(m != n and 1 not in (m, n) for m, n in zip(a.shape, b.shape, strict=True)):
                raise ShapeError(
                    f"cannot {self.type_name} {show_shape(x.shape)} and '{name}', {show_shape(other.shape)}: "
                    "counted from the end, their sizes must be equal or 1"
                )
            x = scope.with_mask(operation(a, b), joint_mask(scope, [a, b]))
        return x


def _spread(scope: Scope, x: Tensor, rank: int) -> Tensor:
    """Gives x the axes of positions that it lacks, at length 1."""
    key, mask = (slice(None), *[None] * (rank - x.ndim)), scope.mask(x)
    return scope.with_mask(x[key], None if mask is None else mask[key])


class Add(Join):
    """The sum of the running value and named outputs. (batch, channels) broadcasts over positions."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return self.combine(scope, x, operator.add)


class Multiply(Join):
    """The product of the running value and named outputs. (batch, channels) broadcasts over positions."""

    known_as = ("mul",)

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return self.combine(scope, x, operator.mul)


class Concat(Join):
    """The running value, followed by named outputs along one axis."""

    known_as = ("concatenate", "cat")
    hints: ClassVar = {"dim": "axis"}

    axis: int = -1
    """By default, the channels."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        axis, parts = sample_axis(x, self.axis), [x]
        for name, other in self.others(scope):
            if other.ndim != x.ndim or any(other.shape[a] != x.shape[a] for a in range(x.ndim) if a != axis):
                advice = f". 'upsample: {{like: {name}}}' gives an image that size"
                raise ShapeError(
                    f"cannot join {show_shape(x.shape)} and '{name}', {show_shape(other.shape)}: they may "
                    f"differ only in axis {axis}{advice if other.ndim == x.ndim == axis + 1 == 4 else ''}"
                )
            parts.append(other)
        if axis == x.ndim - 1:
            return scope.with_mask(concat(parts, axis), joint_mask(scope, parts))
        return join_positions(scope, parts, axis)


def join_positions(scope: Scope, parts: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenates tensors and their masks. A part without a mask has no padding."""
    masks = [scope.mask(part) for part in parts]
    if all(mask is None for mask in masks):
        return concat(parts, axis)
    if any(mask is not None for mask in masks[:-1]):
        scope.fix_length()  # Its padding moves the later parts.
    pairs = zip(parts, masks, strict=True)
    filled = [full(part.shape[:-1], True, "bool") if mask is None else mask for part, mask in pairs]
    return scope.with_mask(concat(parts, axis), concat(filled, axis))


class Residual(Layer):
    """layers(x) + shortcut(x)."""

    nested = ("layers", "shortcut")

    layers: Layers
    """The layers of the main branch."""
    shortcut: Literal["project", "if_same", "identity"] | Layers = "project"
    """Where the shapes differ, `project` uses a 1x1 convolution and batch norm, `if_same` adds
    nothing, and `identity` is an error. A list gives the shortcut's own layers."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        y = scope.run("layers", x)
        if isinstance(self.shortcut, list):
            x = scope.run("shortcut", x)
        elif x.shape != y.shape and self.shortcut == "if_same":
            return y
        elif x.shape != y.shape and self.shortcut == "project":
            x = scope.apply(BatchNorm(), scope.apply(_projection(x, y), x, "projection"), "batch_norm")
        if x.shape != y.shape:
            raise ShapeError(f"{_mismatch(x, y)}. Make them agree, or use 'shortcut: project'")
        return scope.with_mask(y + x, joint_mask(scope, [y, x]))


def _mismatch(x: Tensor, y: Tensor) -> str:
    return f"its layers give {show_shape(y.shape)}, but its shortcut has {show_shape(x.shape)}"


def _projection(x: Tensor, y: Tensor) -> Layer:
    if x.ndim == y.ndim == 4:
        rows, columns = _stride(x.shape[1], y.shape[1]), _stride(x.shape[2], y.shape[2])
        if rows and columns:
            return Conv2d(filters=y.shape[3], kernel_size=1, strides=(rows, columns), use_bias=False)
    elif x.shape[:-1] == y.shape[:-1]:
        return Dense(units=y.shape[-1], use_bias=False)
    raise ShapeError(
        f"{_mismatch(x, y)}, and no 1x1 convolution makes one from the other. "
        "Give its layers 'padding: same', or list the layers of its 'shortcut'"
    )


def _stride(before: int, after: int) -> int | None:
    """The smallest stride at which a 1x1 window gives that length."""
    stride = -(-before // after)
    return stride if -(-before // stride) == after else None
