"""Non-maximum suppression: on the host, and as ONNX operators."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.nn.boxes import BOX_VALUES, overlaps

if TYPE_CHECKING:
    from cltrain.interop.onnx.exporter.writer import Writer

LOWEST_SCORE = 0.001
_BLOCK = 128


def suppress(points: Array, iou: float, most: int) -> Array:
    """From one photo's corners and class scores to `most` detections, the highest score first.

    A point stands for its likeliest class. A kept one of that class with an IoU over `iou` removes it.
    """
    by_class = np.ascontiguousarray(points[:, 4:].T)
    scores = by_class.max(0)
    rows = np.flatnonzero(scores > np.float32(LOWEST_SCORE))
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    waiting = np.column_stack([points[rows, :4], scores[rows], by_class[:, rows].argmax(0)]).astype(
        np.float32
    )
    kept = waiting[:0]
    for start in range(0, len(waiting), _BLOCK):  # Comparing all pairs at once would be mostly wasted.
        block = waiting[start : start + _BLOCK]
        block = block[overlaps(block, kept).max(1, initial=0) <= iou]
        covers, stays = np.triu(overlaps(block, block) > iou, 1), np.ones(len(block), bool)
        for row in np.flatnonzero(covers.any(1)):
            if stays[row]:
                stays[covers[row]] = False
        if len(kept := np.concatenate([kept, block[stays]])[:most]) == most:
            break
    return np.concatenate([kept, np.zeros((most - len(kept), BOX_VALUES), np.float32)])


def export_suppression(w: Writer, points: str, classes: int, iou: float, most: int) -> str:
    """`suppress`, for a batch."""
    from onnx import helper

    zero, last = w.constant(0, "float32"), w.integers([2])
    boxes, by_class = (
        w.op("Slice", points, w.integers([a]), w.integers([b]), last) for a, b in ((0, 4), (4, 4 + classes))
    )
    scores, best = w.op("ReduceMax", by_class, last), w.op("ArgMax", by_class, axis=2)
    alone = w.op(
        "Transpose",
        w.op("Where", w.op("Equal", best, w.integers(range(classes))), by_class, zero),
        perm=(0, 2, 1),
    )
    limits = w.integers([most]), w.constant([iou], "float32"), w.constant([LOWEST_SCORE], "float32")
    chosen = w.op("Gather", w.op("NonMaxSuppression", boxes, alone, *limits), w.integers([0, 2]), axis=1)
    kept = w.op("ScatterND", w.op("Mul", scores, zero), chosen, w.op("GatherND", scores, chosen))
    top, order = f"{w.label}/top", f"{w.label}/order"
    w.nodes.append(helper.make_node("TopK", [kept, limits[0]], [top, order], top, axis=1))
    rows = w.op(
        "GatherND", w.op("Concat", boxes, scores, w.cast(best, "float32"), axis=2), order, batch_dims=1
    )
    return w.op("Where", w.op("Greater", top, zero), rows, zero)
