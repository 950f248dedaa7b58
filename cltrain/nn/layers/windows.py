"""The options of sliding windows, which convolution and pooling share."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from cltrain.engine import Tensor, equal, gather, iota, maximum, minimum
from cltrain.engine.graph.dtypes import Shape
from cltrain.engine.graph.spatial import NO_PADDING, Padding, Pair
from cltrain.nn.layer import Scope
from cltrain.spec.options import Also

Size = PositiveInt | tuple[PositiveInt, PositiveInt]
"""One number for both axes, or [height, width]."""

Sides = NonNegativeInt | tuple[NonNegativeInt, NonNegativeInt]


def lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


PaddingOption = Annotated[
    Literal["valid", "same"] | NonNegativeInt | tuple[Sides, Sides],
    BeforeValidator(lower),
    Also(Literal["VALID", "SAME"]),
    Field(description="`valid`, `same`, a number, [height, width] or [[top, bottom], [left, right]]."),
]
SequencePadding = Annotated[
    Literal["valid", "same", "causal"] | Sides,
    BeforeValidator(lower),
    Also(Literal["VALID", "SAME"]),
    Field(description="`valid`, `same`, `causal` (all of it before), a number or [before, after]."),
]


def pair(size: int | Pair) -> Pair:
    return (size, size) if isinstance(size, int) else size


def padding_for(padding: PaddingOption, shape: Shape, size: Pair, strides: Pair, dilation: Pair) -> Padding:
    def same(axis: int) -> Pair:
        # As Keras: ceil(length / stride) outputs, and an odd pixel goes after.
        length, stride, span = shape[1 + axis], strides[axis], (size[axis] - 1) * dilation[axis] + 1
        total = max((length - 1) // stride * stride + span - length, 0)
        return total // 2, total - total // 2

    if isinstance(padding, str):
        return (same(0), same(1)) if padding == "same" else NO_PADDING
    rows, columns = (padding, padding) if isinstance(padding, int) else padding
    return pair(rows), pair(columns)


def as_row(padding: SequencePadding, span: int) -> PaddingOption:
    """A sequence's padding, for the image of one row that stands in for the sequence."""
    if padding == "causal":
        return 0, (span - 1, 0)
    return padding if isinstance(padding, str) else (0, padding)


def window_mask(scope: Scope, x: Tensor) -> Tensor | None:
    """Of a sequence (batch, steps, channels), if windows are to leave its padding out."""
    return scope.mask(x) if scope.masks_windows else None


def mask_after_windows(
    scope: Scope, y: Tensor, mask: Tensor | None, span: int, stride: int, padding: SequencePadding
) -> Tensor:
    """y, in which a window counts if the unpadded sequence would have it. The first always does."""
    if mask is None:
        return y
    reach = (span if padding == "valid" else 1) if isinstance(padding, str) else span - sum(pair(padding))
    steps = iota(y.shape[1])
    last = minimum(maximum(steps * stride + (reach - 1), 0), mask.shape[1] - 1)
    if reach < 1 or (padding == "same" and stride > 1):
        scope.fix_length()  # Where the windows lie depends on the length.
    ends = gather(mask.astype("int32").permute(1, 0), last).permute(1, 0) > 0
    return scope.with_mask(y, ends | (equal(steps, 0) & mask.max(1, keepdims=True)))
