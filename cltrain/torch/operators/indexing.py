"""Operators that read or write at positions that a tensor gives."""

import math
from collections.abc import Sequence
from typing import Any

from cltrain.engine import Tensor, equal, full, gather, maximum, scatter_add, stop_gradient, where
from cltrain.engine.graph.ops import positions
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.running import lower
from cltrain.interop.onnx.importer.values import Permuted, Value, reshaped, tensor_of
from cltrain.torch.operators.rules import Call, converted, mapped, rule

Indices = Sequence[Value | None]


@rule("index_select")
def index_select(call: Call, x: Value, dim: int, ids: Value) -> Value:
    call.check_indices(ids, 0, x.shape[dim])
    return reshaped(lower("Gather", x, ids, axis=dim), call.shape)


@rule("embedding")
def embedding(call: Call, table: Value, ids: Value, padding: int, by_frequency: bool, sparse: bool) -> Value:
    if by_frequency or sparse:
        raise ShapeError(f"{'sparse' if sparse else 'scale_grad_by_freq'}=True is not supported")
    rows = tensor_of(index_select(call, table, 0, ids))
    if padding >= 0:
        rows = where(equal(tensor_of(ids), padding)[..., None], stop_gradient(rows), rows)
    return Permuted.plain(rows)


def _is_mask(ids: Value | None) -> bool:
    return ids is not None and (ids.tensor.dtype if isinstance(ids, Permuted) else ids.dtype) == "bool"


def _as_rows(call: Call, x: Value, indices: Indices) -> tuple[Tensor, Tensor, list[int]]:
    """x with its indexed axes merged in front, the rows that the indices name, and the indexed axes."""
    if any(map(_is_mask, indices)):
        raise ShapeError("a mask from the data would decide a shape. Use torch.where")
    axes, rows = [], full((), 0, "int32")
    for axis, ids in enumerate(indices):
        if ids is not None:
            length = x.shape[axis]
            call.check_indices(ids, -length, length)
            axes.append(axis)
            rows = rows * length + tensor_of(ids) % length
    moved = tensor_of(x, (*axes, *(axis for axis in range(x.ndim) if axis not in axes)))
    return moved.reshape(-1, *moved.shape[len(axes) :]), rows, axes


def _result_order(taken: Tensor, rows: Tensor, axes: Sequence[int]) -> tuple[int, ...]:
    """The indices' own axes replace those that they index if these are adjacent, and else come first."""
    place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    own = range(place, place + rows.ndim)
    return (*own, *(axis for axis in range(taken.ndim) if axis not in own))


@rule("index", "_unsafe_index")
def index(call: Call, x: Value, indices: Indices) -> Value:
    table, rows, axes = _as_rows(call, x, indices)
    taken = gather(table, rows)
    return Permuted(taken, _result_order(taken, rows, axes))


def _written(table: Tensor, rows: Tensor, values: Tensor, adds: bool) -> Tensor:
    """Of several values for one row, PyTorch keeps any and gives each the gradient. This keeps their mean."""
    sums = scatter_add(values, rows, table.shape[0])
    if adds:
        return table + sums
    counts = scatter_add(full(rows.shape, 1), rows, table.shape[0]).reshape(-1, *(1,) * (table.ndim - 1))
    mean = (sums / maximum(counts, 1)).astype(sums.dtype)
    return where(counts > 1, sums + stop_gradient(mean - sums), where(counts > 0, sums, table))


@rule("index_put", "_unsafe_index_put")
def index_put(call: Call, x: Value, indices: Indices, values: Value, accumulate: bool) -> Value:
    *before, mask = indices
    if mask is not None and _is_mask(mask) and all(each is None for each in before):
        after = x.ndim - len(before) - mask.ndim
        if math.prod(values.shape[: max(values.ndim - after, 0)]) == 1:
            spread = reshaped(mask, (*mask.shape, *(1,) * after))
            new = reshaped(values, values.shape[max(values.ndim - after, 0) :])
            return mapped(lambda m, old, new: where(m, old + new if accumulate else new, old), spread, x, new)
    table, rows, axes = _as_rows(call, x, indices)
    taken = gather(table, rows)
    spread_values = tensor_of(values, _result_order(taken, rows, axes)).broadcast_to(taken.shape)
    order = (*axes, *(axis for axis in range(x.ndim) if axis not in axes))
    result = _written(table, rows, spread_values, accumulate)
    return Permuted(result.reshape(*(x.shape[axis] for axis in order)), order)


def _elements(call: Call, x: Value, dim: int, ids: Value) -> Tensor:
    """The places in the flattened x that `torch.gather` reads."""
    call.check_indices(ids, 0, x.shape[dim])
    places = full((), 0, "int32")
    for axis, length in enumerate(x.shape):
        places = places * length + (tensor_of(ids) if axis == dim % x.ndim else positions(ids.shape, axis))
    return places


@rule("gather")
def gather_elements(call: Call, x: Value, dim: int, ids: Value, sparse_grad: bool = False) -> Value:
    if ids.shape == (*x.shape[:-1], 1) and dim % x.ndim == x.ndim - 1:
        # One of each row, as in a loss: selecting fuses, and its gradient is no scatter.
        call.check_indices(ids, 0, x.shape[-1])
        chosen = equal(tensor_of(ids), positions(x.shape, -1))
        return Permuted.plain(where(chosen, tensor_of(x), 0).sum(-1, keepdims=True))
    return Permuted.plain(gather(tensor_of(x).reshape(-1), _elements(call, x, dim, ids)))


@rule("scatter", "scatter_add")
def scatter(call: Call, x: Value, dim: int, ids: Value, source: Any) -> Value:
    values = tensor_of(converted(source, call.dtype))
    values = values[tuple(map(slice, ids.shape))] if values.ndim else values.broadcast_to(ids.shape)
    flat = _written(
        tensor_of(x).reshape(-1), _elements(call, x, dim, ids), values, call.name == "scatter_add"
    )
    return Permuted.plain(flat.reshape(*x.shape))
