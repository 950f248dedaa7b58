"""The options of sliding windows, which convolution and pooling share."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from cltrain.engine import Tensor, equal, gather, iota, maximum, minimum
from cltrain.engine.graph.dtypes import Shape
from cltrain.engine.graph.spatial import Pair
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


def sides_of(padding: PaddingOption | SequencePadding, lengths: Shape, spans: Shape, strides: Shape) -> Any:
    """For each axis of positions, the padding before and after. A span is a window's size with its gaps."""

    def sides(given: Sides | str, length: int, span: int, stride: int) -> Pair:
        if given == "same":
            # As Keras: ceil(length / stride) outputs, and an odd pixel goes after.
            total = max((length - 1) // stride * stride + span - length, 0)
            return total // 2, total - total // 2
        return (span - 1 if given == "causal" else 0, 0) if isinstance(given, str) else pair(given)

    by_axis: Any = padding if isinstance(padding, tuple) and len(lengths) > 1 else [padding] * len(lengths)
    return tuple(map(sides, by_axis, lengths, spans, strides))


def mask_after_windows(
    scope: Scope, x: Tensor, y: Tensor, span: int, stride: int, padding: SequencePadding, overhang: int = 0
) -> Tensor:
    """y, in which a window counts if the unpadded x would have it. A text that has none keeps the first."""
    if (mask := scope.optional_mask(x)) is None:
        return y
    if overhang or (padding == "same" and stride > 1):
        scope.fix_length()  # Where the windows lie depends on the length.
    before, after = (0, 0 if padding == "valid" else span - 1) if isinstance(padding, str) else pair(padding)
    reach = max(span - 1 - after - overhang, 0) if overhang else span - 1 - after
    steps = iota(y.shape[1])
    needed = steps * stride + (reach - before)
    found = gather(mask.astype("int32").permute(1, 0), minimum(maximum(needed, 0), mask.shape[1] - 1))
    counts = found.permute(1, 0) > 0
    too_short = mask.max(1, keepdims=True) & ~counts.max(1, keepdims=True)
    return scope.with_mask(y, counts | (equal(steps, 0) & too_short))
