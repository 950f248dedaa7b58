"""Layers that move values and compute nothing."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from cltrain.engine import Tensor, equal, iota, max_pool, pad, where
from cltrain.errors import ShapeError
from cltrain.nn.layer import Axes, Layer, Scope, expect_positions, sample_axes, sample_axis, show_shape
from cltrain.nn.layers.windows import Sides, pair


def without_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Removes axes of length 1. A sample keeps at least one, so that its last axis is never the batch."""
    return x.reshape(x.shape[0], *([n for a, n in enumerate(x.shape) if a and a not in axes] or [1]))


def _select(scope: Scope, x: Tensor, axis: int, part: slice | int) -> Tensor:
    key, mask = (*[slice(None)] * axis, part), scope.mask(x)
    y = x[key] if x.ndim > 2 or isinstance(part, slice) else x[key][:, None]
    if mask is None or y.ndim < 3:
        return y
    if axis < x.ndim - 1:
        return scope.with_mask(y, mask[key])
    return scope.with_mask(y, mask if y.ndim == x.ndim else None)


def _ends(scope: Scope, x: Tensor, axis: int) -> Tensor | None:
    """For padded sequences, the position after each one's last step, from which negative ones count."""
    mask = scope.optional_mask(x)
    if mask is None or (axis, x.ndim) != (1, 3):
        return None
    return where(mask, iota(x.shape[1]) + 1, 0).max(1, keepdims=True)


def _steps_at(scope: Scope, x: Tensor, positions: Tensor) -> Tensor:
    """Each sequence's own positions, (batch, count). Those before its start are padding."""
    chosen, mask = equal(positions[..., None], iota(x.shape[1])), scope.mask(x)
    assert mask is not None
    return scope.with_mask(chosen.astype("float32") @ x, (chosen & mask[:, None]).max(2))


class Flatten(Layer):
    """Joins all axes of a sample, in channels-last order. Shape: (batch, ...) -> (batch, features)."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return x.reshape(x.shape[0], -1)


class Reshape(Layer):
    """Gives each sample another shape: `reshape: [-1, $channels]` makes a sequence of an image."""

    known_as = ("view",)
    aliases: ClassVar = {"shape": "target_shape"}

    target_shape: Annotated[list[int], Field(min_length=1)]
    """Without the batch. One size may be -1, for whatever is left."""

    @field_validator("target_shape")
    @classmethod
    def _check_sizes(cls, sizes: list[int]) -> list[int]:
        if sizes.count(-1) > 1 or any(n < 1 and n != -1 for n in sizes):
            raise ValueError(f"expected sizes from 1 up and at most one -1, found {sizes}.")
        return sizes

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        values, wanted = math.prod(x.shape[1:]), abs(math.prod(self.target_shape))
        if values % wanted if -1 in self.target_shape else values != wanted:
            raise ShapeError(
                f"the {values:,} values of a sample do not fit the shape {self.target_shape}, "
                "which leaves out the batch"
            )
        y = x.reshape(x.shape[0], *self.target_shape)
        if y.ndim > 2 and y.shape[-1] == x.shape[-1] and (mask := scope.mask(x)) is not None:
            scope.fix_length()  # Which steps end up together depends on the length.
            return scope.with_mask(y, mask.reshape(*y.shape[:-1]))
        return y


class Squeeze(Layer):
    """Removes axes of length 1. A sample of one value stays (batch, 1)."""

    hints: ClassVar = {"dim": "axis", "dims": "axis"}

    axis: Axes | None = None
    """An axis, or a list of them. By default, all of length 1."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        single = [axis for axis in range(1, x.ndim) if x.shape[axis] == 1]
        axes = single if self.axis is None else sample_axes(x, self.axis)
        for axis in axes:
            if axis not in single:
                raise ShapeError(f"expected axis {axis} to have the length 1, found {x.shape[axis]}")
        y = without_axes(x, axes)
        if y.ndim > 2 and x.ndim - 1 not in axes and (mask := scope.mask(x)) is not None:
            return scope.with_mask(y, without_axes(mask, axes))
        return y


class Permute(Layer):
    """Reorders the axes of each sample: `permute: [2, 1]` swaps steps and channels."""

    known_as = ("transpose",)

    dims: list[PositiveInt]
    """Every axis but the batch, in the new order. They are counted from 1."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        if sorted(self.dims) != list(range(1, x.ndim)):
            raise ShapeError(f"expected each axis from 1 to {x.ndim - 1} once, found {self.dims}")
        y = x.permute(0, *self.dims)
        if self.dims[-1] == x.ndim - 1 and (mask := scope.mask(x)) is not None:
            return scope.with_mask(y, mask.permute(0, *self.dims[:-1]))
        return y


class Pad(Layer):
    """Adds a border around the positions of (batch, positions..., channels)."""

    known_as = ("zero_padding2d", "zero_padding1d", "zero_pad2d")

    padding: NonNegativeInt | list[Sides] = 1
    """One number for all sides, or for each axis of positions a number or [before, after]."""
    value: float = 0.0
    """What fills the border."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_positions(x)
        given = [self.padding] * (x.ndim - 2) if isinstance(self.padding, int) else self.padding
        sides = [pair(each) for each in given]
        if x.ndim == 3 and len(given) == 2 and all(isinstance(each, int) for each in given):
            sides = [(sides[0][0], sides[1][0])]  # Keras's [before, after] for a sequence.
        if len(sides) != x.ndim - 2:
            raise ShapeError(
                f"expected padding for {x.ndim - 2} axes of positions, found it for {len(sides)}"
            )
        if x.ndim == 3 and (mask := scope.optional_mask(x)) is not None:
            # The border belongs to the text, so it follows the last token and not the padding.
            y = pad(where(mask[..., None], x, self.value), [(0, 0), *sides, (0, 0)], self.value)
            row, border = mask.astype("float32")[:, None, :, None], sum(sides[0])
            wider = max_pool(row, (1, border + 1), (1, 1), ((0, 0), (border, border)))
            return scope.with_mask(y, wider[:, 0, :, 0] > 0)
        mask = scope.mask(x)
        y = pad(x, [(0, 0), *sides, (0, 0)], self.value)
        return y if mask is None else scope.with_mask(y, pad(mask.astype("int32"), [(0, 0), *sides]) > 0)


class Slice(Layer):
    """Keeps a range of one axis, as Python's x[start:stop:step] does."""

    known_as = ("cropping1d", "cropping2d", "narrow")
    aliases: ClassVar = {"begin": "start", "end": "stop"}
    hints: ClassVar = {"dim": "axis"}

    start: int = 0
    """The first position. Negative ones count from the end, which for a text is its last token."""
    stop: int | None = None
    """The position after the last. By default, the end."""
    step: PositiveInt = 1
    """Keeps every step-th position."""
    axis: int = -1
    """By default, the channels."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        axis, part = sample_axis(x, self.axis), slice(self.start, self.stop, self.step)
        length = x.shape[axis]
        if max(abs(self.start), abs(self.stop or 0)) > length or not range(length)[part]:
            found = f"{self.start} to {'the end' if self.stop is None else self.stop}"
            raise ShapeError(f"expected a range within the {length} values of axis {axis}, found {found}")
        ends, stop = _ends(scope, x, axis), self.stop or 0
        if ends is None or min(self.start, stop) >= 0:
            return _select(scope, x, axis, part)
        positions = iota(len(range(length)[part])) * self.step + self.start
        positions = positions + ends if self.start < 0 else positions
        if self.start < 0 < stop:
            scope.fix_length()  # The number of steps depends on the length.
        return _steps_at(scope, x, where(positions < (stop if stop > 0 else ends + stop), positions, -1))


class Take(Layer):
    """Selects one position: `take: 0` is the class token. Shape: (batch, steps, ...) -> (batch, ...)."""

    known_as = ("select",)
    hints: ClassVar = {"dim": "axis"}

    index: int
    """Counted from 0. Negative ones count from the end, which for a text is its last token."""
    axis: int = 1
    """The axis that goes."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        if x.ndim < 3 and "axis" not in self.model_fields_set:
            raise ShapeError(f"expected input (batch, steps, channels), found {show_shape(x.shape)}")
        axis = sample_axis(x, self.axis)
        if -x.shape[axis] <= self.index < 0 and (ends := _ends(scope, x, axis)) is not None:
            return _steps_at(scope, x, ends + self.index)[:, 0]
        return _select(scope, x, axis, self.index)
