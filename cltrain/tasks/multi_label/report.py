"""The scores of each label, and the samples with missed or extra labels."""

from collections.abc import Sequence

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.tasks import sections as s
from cltrain.tasks.classification.report import ALL_CORRECT, class_scores, wrong_positions

_MOST_LABELS = 5


def report(labels: Sequence[str], logits: Array, true: Array) -> list[s.Section]:
    """`true` has a boolean for each logit."""
    scores, wrong = class_scores(labels, logits, true, multi_label=True), (logits > 0) != true
    if logits.ndim > 2:
        return [scores, wrong_positions(wrong.reshape(len(true), -1).mean(1), len(true))]
    examples = []
    for row in s.worst_rows(np.where(wrong, abs(logits), 0).sum(1), wrong.any(1)):
        facts, yes, bad = dict[str, s.Cell](), true[row], wrong[row]
        for key, chosen in (("found", yes & ~bad), ("missed", yes & bad), ("extra", ~yes & bad)):
            names = [labels[each] for each in np.flatnonzero(chosen).tolist()]
            text = ", ".join(names[:_MOST_LABELS]) + ", …" * (len(names) > _MOST_LABELS)
            facts[key] = s.Marked(text, "good" if key == "found" else "bad") if names else "none"
        examples.append(s.Example(row, facts))
    note = f"{wrong.any(1).sum():,} of {len(true):,} samples have a wrong label."
    return [scores, s.Section("Worst mistakes", [note, s.Examples(examples)]) if examples else ALL_CORRECT]
