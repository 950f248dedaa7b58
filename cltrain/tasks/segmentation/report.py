"""The scores of each class, and predicted masks beside the true ones."""

from collections.abc import Sequence

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.tasks import sections as s
from cltrain.tasks.class_scores import IGNORED, predicted_classes
from cltrain.tasks.classification.report import class_scores, confusion, wrong_positions


def report(classes: Sequence[str], logits: Array, true: Array) -> list[s.Section]:
    """`true` has a place in `classes`, or IGNORED, for each pixel or step."""
    predicted = predicted_classes(logits)
    overview = [class_scores(classes, logits, true), confusion(classes, predicted, true)]
    counted, positions = true != IGNORED, tuple(range(1, true.ndim))
    shares = ((predicted != true) & counted).sum(positions) / np.maximum(counted.sum(positions), 1)
    if true.ndim != 3:
        return [*overview, wrong_positions(shares, counted.any(positions).sum())]

    def example(row: int) -> s.Example:
        masks = {"true": s.Mask(true[row], classes), "predicted": s.Mask(predicted[row], classes)}
        return s.Example(row, {"wrong pixels": s.Share(shares[row])}, masks)

    parts: list[s.Part] = []
    for heading, rows in s.worst_and_typical(shares).items():
        parts += [heading, s.Examples([*map(example, rows)])]
    return [*overview, s.Section("Masks", parts)]
