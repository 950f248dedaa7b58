"""The scores of each class, which is taken for which, and the worst mistakes."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.tasks import sections as s
from cltrain.tasks.class_scores import IGNORED, ClassCounts, predicted_classes, weakest

MOST_CLASSES, _MOST_FOLDED, _MOST_CONFUSED = 20, 1000, 14
_FEWEST_BINS, _MOST_BINS, _FEWEST_IN_BIN = 3, 10, 25
ALL_CORRECT = s.Section("Worst mistakes", ["Every prediction is correct."])


def report(
    classes: Sequence[str], logits: Array, true: Array, activation: Literal["softmax", "sigmoid"] | None
) -> list[s.Section]:
    """`true` has places in `classes`, or IGNORED. `activation`, if any, makes `logits` probabilities."""
    predicted = predicted_classes(logits)
    overview = [class_scores(classes, logits, true), confusion(classes, predicted, true)]
    wrong, scores = (predicted != true) & (true != IGNORED), logits.astype(np.float64)
    if scores.shape[-1] == 1:
        scores, activation = np.hstack([np.zeros_like(scores), scores]), activation and "softmax"
    if activation and (true != IGNORED).sum() >= _FEWEST_BINS * _FEWEST_IN_BIN:
        norms = (
            np.logaddexp.reduce(scores, 1, keepdims=True)
            if activation == "softmax"
            else np.logaddexp(scores, 0)
        )
        overview.append(calibration(classes, np.exp(scores - norms)[true != IGNORED], true[true != IGNORED]))
    if not wrong.any():
        return [*overview, ALL_CORRECT]
    each, examples = np.arange(len(true)), []
    top = scores[each, predicted]
    for row in s.worst_rows(top - scores[each, true], wrong):
        facts: dict[str, s.Cell] = {"true": s.Marked(classes[true[row]])}
        facts["predicted"] = s.Marked(classes[predicted[row]], "bad")
        if activation:
            rivals = scores[row] if activation == "softmax" else np.array([0, top[row]])
            facts["confidence"] = s.Share(1 / np.exp(rivals - top[row]).sum())
        examples.append(s.Example(row, facts))
    note = (
        f"The model is wrong on {wrong.sum():,} of {(true != IGNORED).sum():,} samples,"
        " and most confidently on these. Check whether their labels are correct."
    )
    return [*overview, s.Section("Worst mistakes", [note, s.Examples(examples)])]


def calibration(classes: Sequence[str], shares: Array, true: Array) -> s.Section:
    """Of two classes it follows the second, and of more the predicted one."""
    chosen = np.ones_like(true) if len(classes) == 2 else shares.argmax(1)
    said, happened = shares[np.arange(len(true)), chosen], true == chosen
    bins = np.array_split(np.argsort(said), min(len(true) // _FEWEST_IN_BIN, _MOST_BINS))
    expected, found = (np.array([each[rows].mean() for rows in bins]) for each in (said, happened))
    what = f"'{classes[1][:40]}'" if len(classes) == 2 else "the predicted class"
    note = (
        f"Each point is a group of about {len(bins[0]):,} samples. Probabilities can be trusted if the"
        f" points lie near the diagonal. On average they are {abs(found - expected).mean():.1%} off it."
    )
    plot = s.Plot(f"share that is {what}", f"probability of {what}", [s.Series("", expected, found)], slope=1)
    return s.Section("Calibration", [note, plot], narrow=True)


def class_scores(classes: Sequence[str], logits: Array, true: Array, multi_label: bool = False) -> s.Section:
    counts = ClassCounts(classes)
    counts.add(logits, true)
    scores, noun = counts.scores(), "label" if multi_label else "class"
    last, unit = ("IoU", "positions") if logits.ndim > 2 else ("F1", "samples")

    def row(name: str) -> list[s.Cell]:
        each, keys = scores[name], ("precision", "recall", last)
        shares = (s.Share(each[key.lower()], bar=key == last) if each["support"] else None for key in keys)
        return [name, *shares, each["support"]]

    header, parts = [noun, "precision", "recall", last, unit], list[s.Part]()
    if len(scores) <= MOST_CLASSES:
        parts += ["False positives lower the precision, and false negatives the recall."]
        parts += [s.Table(header, [*map(row, scores)])]
    else:
        rows = [*map(row, weakest(scores, _MOST_FOLDED))]
        present = sum(x["support"] > 0 for x in scores.values())
        absent = f" Only {present:,} of the {len(scores):,} occur." * (present < len(scores))
        parts += ["The weakest are listed first." + absent, s.Table(header, rows[:_MOST_CONFUSED])]
        if rest := rows[_MOST_CONFUSED:]:
            parts += [s.Table(header, rest, folded=f"The next {len(rest):,}")]
    return s.Section(f"Scores by {noun}", parts, narrow=True)


def confusion(classes: Sequence[str], predicted: Array, true: Array) -> s.Section:
    width, as_shares = len(classes), true.ndim > 1
    predicted, true = predicted[true != IGNORED], true[true != IGNORED].astype(np.int64)
    shown = np.arange(width) if width <= MOST_CLASSES else _most_confused(predicted, true, width)
    size, places = len(shown), np.full(width, len(shown))
    places[shown] = np.arange(size)
    cells = np.bincount(places[true] * (size + 1) + places[predicted], minlength=(size + 1) ** 2)
    counts = cells.reshape(size + 1, size + 1)[:size, : size + (size < width)]
    note = "Each row is a true class, and each column a predicted class."
    note += " The figures are percentages of their row." * as_shares
    note += f" The {size} most confused classes are shown." * (size < width)
    matrix = s.ConfusionMatrix([classes[each] for each in shown.tolist()], counts, as_shares)
    return s.Section("Confusion matrix", [note, matrix], narrow=True)


def _most_confused(predicted: Array, true: Array, width: int) -> Array:
    """The classes of the commonest mistakes, pair by pair; without enough of those, the commonest ones."""
    pairs, counts = np.unique(true * width + predicted, return_counts=True)
    order = np.lexsort((-counts, pairs // width == pairs % width))
    named = np.stack(np.divmod(pairs[order], width), axis=1).ravel()
    return np.array(list(dict.fromkeys(named.tolist()))[:_MOST_CONFUSED], int)


def wrong_positions(shares: Array, samples: int) -> s.Section:
    """`shares` has the part of each sample that is wrong."""
    examples = [s.Example(row, {"wrong": s.Share(shares[row])}) for row in s.worst_rows(shares, shares > 0)]
    note = f"{(shares > 0).sum():,} of {samples:,} samples have a wrong position. These have the most."
    return s.Section("Worst mistakes", [note, s.Examples(examples)]) if examples else ALL_CORRECT
