"""Operators that copy, fill, rearrange, cut, join or pad values."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from cltrain.engine import full, iota, where
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.running import lower
from cltrain.interop.onnx.importer.values import Permuted, Value, as_permuted, reshaped, transposed
from cltrain.torch.operators.rules import Call, converted, mapped, rule


@rule("alias", "detach", "clone", "_to_copy", "lift_fresh_copy")
def same(call: Call, x: Value) -> Value:
    return x


@rule("expand")
def expand(call: Call, x: Value, *_: Any, implicit: bool = False) -> Value:
    return lower("Expand", as_permuted(x), np.array(call.shape))


@rule("copy", "fill")
def copy(call: Call, old: Value, new: Value | float, non_blocking: bool = False) -> Value:
    if isinstance(new, int | float):
        return filled(call, old, new)
    return expand(call, converted(new, call.dtype))


@rule("full_like")
def filled(call: Call, like: Value, number: float) -> Value:
    x = as_permuted(like)
    return x.like(full(x.tensor.shape, number, call.dtype))


@rule("zero", "zeros_like", "empty_like", "ones_like")
def blank(call: Call, like: Value) -> Value:
    return filled(call, like, call.name == "ones_like")


@rule("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze")
def reshape(call: Call, x: Value, *_: Any) -> Value:
    if call.overload == "dtype":
        raise ShapeError("the bits of one type cannot be read as another")
    return reshaped(x, call.shape)


@rule("permute")
def permute(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return transposed(x, [axis % x.ndim for axis in dims])


@rule("transpose", "t")
def transpose(call: Call, x: Value, first: int = 0, second: int = -1) -> Value:
    if not x.ndim:
        return x
    dims = list(range(x.ndim))
    dims[first], dims[second] = dims[second], dims[first]
    return transposed(x, dims)


@rule("slice")
def cut(call: Call, x: Value, dim: int, start: int | None, end: int | None, step: int = 1) -> Value:
    run = range(x.shape[dim])[start:end:step]
    return lower("Slice", x, starts=[run.start], ends=[run.stop], axes=[dim], steps=[step])


@rule("select")
def select(call: Call, x: Value, dim: int, index: int) -> Value:
    return lower("Gather", x, np.array(index), axis=dim)


@rule("unbind")
def unbind(call: Call, x: Value, dim: int) -> list[Value]:
    return [select(call, x, dim, index) for index in range(x.shape[dim])]


@rule("split", "unsafe_split", "split_with_sizes", "unsafe_split_with_sizes")
def split(call: Call, x: Value, sizes: Any, dim: int) -> list[Value]:
    ends = [0, *accumulate(part.shape[dim] for part in call.results)]
    return [cut(call, x, dim, *ends[part : part + 2]) for part in range(len(call.results))]


@rule("unfold")
def unfold(call: Call, x: Value, dim: int, size: int, step: int) -> Value:
    dim %= x.ndim
    taken = lower("Gather", x, np.arange(call.shape[dim])[:, None] * step + np.arange(size), axis=dim)
    return transposed(taken, [*range(dim + 1), *range(dim + 2, taken.ndim), dim + 1])


@rule("diagonal")
def diagonal(call: Call, x: Value, offset: int, first: int, second: int) -> Value:
    pair = first % x.ndim, second % x.ndim
    last = transposed(x, [*(axis for axis in range(x.ndim) if axis not in pair), *pair])
    width = last.shape[-1]
    start = offset if offset >= 0 else -offset * width
    end = start + (call.shape[-1] - 1) * (width + 1) + 1
    return cut(call, reshaped(last, (*last.shape[:-2], last.shape[-2] * width)), -1, start, end, width + 1)


@rule("flip")
def flip(call: Call, value: Value, dims: Sequence[int]) -> Value:
    x = as_permuted(value)
    held = {x.tensor_axis(axis) for axis in dims}
    return x.like(x.tensor[tuple(slice(None, None, -1 if axis in held else 1) for axis in range(x.ndim))])


@rule("cat")
def concatenate(call: Call, parts: Sequence[Value], dim: int) -> Value:
    return lower("Concat", *(converted(x, call.dtype) for x in parts if all(x.shape)), axis=dim)


@rule("repeat")
def repeat(call: Call, x: Value, repeats: Sequence[int]) -> Value:
    return lower("Tile", reshaped(x, (1,) * (len(repeats) - x.ndim) + x.shape), np.array(repeats))


@rule("constant_pad_nd", *(f"{mode}_pad{n}d" for mode in ("reflection", "replication") for n in (1, 2, 3)))
def pad(call: Call, x: Value, widths: Sequence[int], value: float = 0) -> Value:
    """PyTorch lists the last axis first."""
    mode = {"constant": "constant", "reflection": "reflect", "replication": "edge"}[call.name.split("_")[0]]
    axes = range(-1, -1 - len(widths) // 2, -1)
    return lower("Pad", x, pads=[*widths[::2], *widths[1::2]], value=value, axes=axes, mode=mode)


@rule("tril", "triu")
def triangle(call: Call, x: Value, diagonal: int) -> Value:
    above = iota(x.shape[-1]) - iota(x.shape[-2])[:, None]
    mask = above <= diagonal if call.name == "tril" else above >= diagonal
    return mapped(where, Permuted.plain(mask), x, False)
