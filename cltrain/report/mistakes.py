"""The samples on which a classifier is most wrong."""

from collections.abc import Sequence

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.nn.losses.classification import ScoreLoss
from cltrain.report.findings import Findings
from cltrain.report.markup import Content, Html, grid, note, percent, section, shortened, tag
from cltrain.report.pictures import class_colours, overlay, strip
from cltrain.report.samples import (
    are_pictures,
    listing,
    names_of,
    pixels_of,
    worst,
    worst_and_typical,
)
from cltrain.tasks.class_scores import IGNORED, actual_answers, predicted_answers

_TITLE = "Worst mistakes"
_MOST_LABELS, _MOST_KEYS = 5, 30


def mistakes(found: Findings) -> Content:
    about = found.about
    predicted, actual = predicted_answers(about, found.outputs), actual_answers(about, found.targets)
    counted = np.ones(actual.shape, bool) if about.kind == "multi_label" else actual != IGNORED
    wrong = ((predicted != actual) & counted).reshape(len(actual), -1)
    if found.description.positions:
        shares = wrong.sum(1) / np.maximum(counted.reshape(wrong.shape).sum(1), 1)
        if about.kind != "multi_label" and actual.ndim == 3 and are_pictures(found):
            return _masks(found, predicted, actual, shares)
    if not wrong.any():
        return section(_TITLE, note("Every answer is right."))
    some = f"{wrong.any(1).sum():,} of {counted.reshape(wrong.shape).any(1).sum():,} samples"
    if found.description.positions:
        rows = worst(found, shares, wrong.any(1))
        shown = listing(found, rows, {"wrong": [percent(share) for share in shares[rows]]})
        return section(_TITLE, note(f"{some} have a wrong position. These have the most."), shown)
    if about.kind == "multi_label":
        return section(_TITLE, note(f"{some} have a wrong label."), _labels(found, predicted, actual))
    return section(
        _TITLE,
        note(f"{some} are wrong, and these most firmly. Look among them for wrong labels."),
        _classes(found, predicted, actual, wrong[:, 0]),
    )


def _classes(found: Findings, predicted: Array, actual: Array, wrong: Array) -> Html:
    logits, names, each = found.outputs.astype(np.float64), found.about.classes, np.arange(len(actual))
    if lone := logits.shape[-1] == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    rows = worst(found, logits[each, predicted] - logits[each, actual], wrong)
    top = logits[rows, predicted[rows]]
    if found.about.one_vs_rest and not lone:
        shares = 1 / (1 + np.exp(-top))
    else:
        shares = 1 / np.exp(logits[rows] - top[:, None]).sum(1)
    losses = found.pipeline.objective.losses
    has_shares = any(isinstance(loss, ScoreLoss) and loss.gives_probabilities for loss in losses)
    said = [
        (tag("b", shortened(names[label]), class_="bad"), f" {percent(share)}" * has_shares)
        for label, share in zip(predicted[rows], shares, strict=True)
    ]
    return listing(found, rows, {"is": [tag("b", shortened(names[x])) for x in actual[rows]], "said": said})


def _labels(found: Findings, predicted: Array, actual: Array) -> Html:
    wrong = predicted != actual
    rows = worst(found, np.where(wrong, abs(found.outputs), 0).sum(1), wrong.any(1))

    def named(chosen: Array, kind: str) -> Sequence[Content]:
        lists = ([shortened(found.about.classes[x], 30) for x in np.flatnonzero(y)] for y in chosen[rows])
        texts = (", ".join(x[:_MOST_LABELS]) + ", …" * (len(x) > _MOST_LABELS) for x in lists)
        return [tag("b", text, class_=kind) if text else "none" for text in texts]

    facts = {"found": named(actual & predicted, "good"), "missed": named(actual & wrong, "bad")}
    return listing(found, rows, facts | {"extra": named(predicted & wrong, "bad")})


def _masks(found: Findings, predicted: Array, actual: Array, shares: Array) -> Html:
    classes = found.about.classes
    colours = class_colours(len(classes))

    def strips(rows: Array) -> Html:
        made = []
        for row, pixels, name in zip(rows, pixels_of(found, rows), names_of(found, rows), strict=True):
            truth, answer = (overlay(pixels, each[row], colours) for each in (actual, predicted))
            panels = (pixels, "input", None), (truth, "truth", None), (answer, "answer", None)
            made.append(
                strip(panels, tag("span", f"{percent(shares[row])} of the pixels wrong"), tag("small", name))
            )
        return grid(made, kind="strips")

    chosen = worst_and_typical(found, shares)
    seen = np.unique([each[np.concatenate([*chosen.values()])] for each in (predicted, actual)])
    key = (
        tag(
            "span",
            tag("i", style=f"color:#{colours[x].tobytes().hex()}"),
            shortened(classes[x]),
            class_="key",
        )
        for x in seen[seen != IGNORED][:_MOST_KEYS]
    )
    return section(
        "Masks",
        note(key, "Black is ignored." * (IGNORED in seen)),
        ((note(heading), strips(rows)) for heading, rows in chosen.items()),
    )
