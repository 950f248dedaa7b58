"""The loss of a detector, with the assignment of points to objects inside the step."""

from typing import NamedTuple

from pydantic import PositiveFloat, PositiveInt

from cltrain.engine import (
    Tensor,
    argmax,
    equal,
    gather,
    iota,
    maximum,
    one_hot,
    sigmoid,
    sqrt,
    stop_gradient,
    where,
)
from cltrain.nn.batch import Batch
from cltrain.nn.boxes import CELL, CLASS, LOGITS, STATE, corners, iou
from cltrain.nn.losses.base import Loss
from cltrain.nn.losses.classification import softplus

_TINY = 1e-30
_TIE = 1 - 1e-5
"""Values so close count as equal, since a kernel that recomputes one may give other last bits."""


class Assignment(NamedTuple):
    """For each point."""

    box: Tensor
    """The true box that it answers for."""
    quality: Tensor
    """The score that it should give that box's class; 0 if it answers for none."""
    is_ignored: Tensor
    """Whether it lies in an ignored box."""


def assign(output: Tensor, target: Tensor, top_k: int) -> Assignment:
    """Tensors of pairs are (batch, boxes, points)."""
    batch, boxes, points = *target.shape[:2], output.shape[1]
    true, first = target[:, :, None], iota(batch)[:, None]
    (left, top, right, bottom), (x, y, width, height) = corners(true), corners(output[:, None, :, CELL:])
    # A box is widened to one cell, so that the smallest has a point too.
    inside = (abs(2 * x - (left + right)) * _TIE <= maximum(right - left, width)) & (
        abs(2 * y - (top + bottom)) * _TIE <= maximum(bottom - top, height)
    )
    by_class = sqrt(sigmoid(output[..., LOGITS:])).mT
    score = gather(
        by_class.reshape(-1, points), first * by_class.shape[1] + target[..., CLASS].astype("int32")
    )
    overlap = iou(output[:, None], true)
    alignment = where(inside & (true[..., STATE] > 0), score * (overlap**2 * overlap) ** 2 + _TINY, 0.0)

    least = alignment.max(2, keepdims=True)
    for _ in range(top_k - 1):
        least = where(alignment < least * _TIE, alignment, 0.0).max(2, keepdims=True)
    is_chosen = (alignment >= least * _TIE) & (alignment > 0)
    # A point that several boxes choose answers for the one that it fits best.
    owner = argmax(where(is_chosen, overlap, -1.0), 1)
    is_own = is_chosen & equal(owner[:, None], iota(boxes)[:, None])
    alignment, overlap = where(is_own, alignment, 0.0), where(is_own, overlap, 0.0)
    # Each box's best point should score as much as the best IoU that its points reach.
    scale = overlap.max(2, keepdims=True) / maximum(alignment.max(2, keepdims=True), _TINY)
    return Assignment(
        gather(target.reshape(batch * boxes, -1), first * boxes + owner),
        (alignment * scale).max(1),
        (inside & (true[..., STATE] < 0)).max(1),
    )


class TaskAligned(Loss):
    """For detection, after TOOD (Feng et al., 2021). Each object trains the points that already find it best.

    Those are the points inside it with the highest score^0.5 * IoU^6. They learn its box by the generalised
    IoU, and a score that follows their IoU by binary cross-entropy. All other points learn a score of 0.
    """

    accepts = ("boxes",)

    box_weight: PositiveFloat = 2.0
    """The factor of the boxes' loss beside that of the scores."""
    top_k: PositiveInt = 10
    """How many points each object trains."""

    def build(self, batch: Batch) -> dict[str, Tensor]:
        logits = batch.output[..., LOGITS:]
        box, quality, is_ignored = assign(stop_gradient(batch.output), batch.target, self.top_k)
        is_class = one_hot(box[..., CLASS].astype("int32"), logits.shape[-1])
        wanted = where(is_class, quality[..., None], 0.0)
        entropy = softplus(logits) - logits * wanted
        scores = where(is_ignored & (quality <= 0), 0.0, entropy.sum(2))
        boxes = quality * (1 - iou(batch.output, box, generalized=True))
        return {
            "total": batch.total(scores + boxes * batch.constant(self.box_weight)),
            "count": batch.total(maximum(quality.sum(1), 1.0)),  # A photo without objects counts too.
        }
