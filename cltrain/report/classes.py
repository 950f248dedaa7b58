"""The scores of each class, and which is taken for which."""

from collections.abc import Sequence

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.report.findings import Findings
from cltrain.report.markup import (
    Content,
    Html,
    folded,
    grid,
    meter,
    note,
    percent,
    scrolling,
    section,
    shortened,
    table,
    tag,
)
from cltrain.tasks.class_scores import IGNORED, ClassCounts, actual_answers, predicted_answers, weakest

MOST_SHOWN, _MOST_FOLDED, _MOST_CONFUSED = 20, 1000, 14
_UPRIGHT_LETTERS = 36
"""Headings that are no longer than this together fit a phone without being turned."""


def class_sections(found: Findings) -> Html:
    return grid(
        _scores(found), None if found.about.kind == "multi_label" else _confusion(found), kind="halves"
    )


def _scores(found: Findings) -> Html:
    counts = ClassCounts(found.about)
    counts.add(found.outputs, found.targets)
    scores, by_position = counts.scores(), bool(found.description.positions)
    noun, last = "label" if found.about.kind == "multi_label" else "class", "iou" if by_position else "f1"

    def row(name: str) -> list[Content]:
        each = scores[name]
        shares = [percent(each["precision"]), percent(each["recall"]), meter(each[last])]
        return [shortened(name), *(shares if each["support"] else ["", "", ""]), f"{each['support']:,}"]

    def rows(names: Sequence[str]) -> Html:
        last_two = ("IoU", "positions") if by_position else ("F1", "samples")
        return table([noun, "precision", "recall", *last_two], map(row, names))

    title = f"Scores by {noun}"
    if len(scores) <= MOST_SHOWN:
        meaning = "Precision falls with false alarms, and recall with misses."
        return section(title, note(meaning), rows(list(scores)))
    names, present = weakest(scores, _MOST_FOLDED), sum(each["support"] > 0 for each in scores.values())
    shown, rest = names[:_MOST_CONFUSED], names[_MOST_CONFUSED:]
    return section(
        title,
        note(
            "The weakest first.", f" Only {present:,} of the {len(scores):,} occur." * (present < len(scores))
        ),
        rows(shown),
        folded(f"The next {len(rest):,}", rows(rest)) if rest else None,
    )


def _confusion(found: Findings) -> Html:
    about, width = found.about, len(found.about.classes)
    predicted, actual = predicted_answers(about, found.outputs), actual_answers(about, found.targets)
    counted = actual != IGNORED
    predicted, actual = predicted[counted], actual[counted].astype(np.int64)
    shown = np.arange(width) if width <= MOST_SHOWN else _most_confused(predicted, actual, width)
    size, places = len(shown), np.full(width, len(shown))
    places[shown] = np.arange(size)
    cells = np.bincount(places[actual] * (size + 1) + places[predicted], minlength=(size + 1) ** 2)
    matrix = cells.reshape(size + 1, size + 1)[:size, : size + (size < width)]
    names, as_shares = [about.classes[each] for each in shown], bool(found.description.positions)
    columns = [*names, "(any other)"][: matrix.shape[1]]
    head = tag(
        "tr", tag("th"), (tag("th", tag("span", shortened(x, 18)), title=shortened(x)) for x in columns)
    )
    body = (
        tag(
            "tr",
            tag("th", shortened(name, 18), title=shortened(name)),
            (_cell(x, counts.sum(), row == column, as_shares) for column, x in enumerate(counts.tolist())),
        )
        for row, (name, counts) in enumerate(zip(names, matrix, strict=True))
    )
    small = sum(max(len(name), 6) for name in columns) <= _UPRIGHT_LETTERS
    return section(
        "Confusion matrix",
        note(
            "A row is the true class, and a column the answer.",
            " In percent of each row." * as_shares,
            f" The {size} most confused." * (size < width),
        ),
        scrolling(tag("table", tag("thead", head), tag("tbody", body), class_="matrix" + " small" * small)),
    )


def _most_confused(predicted: Array, actual: Array, width: int) -> Array:
    """The classes of the commonest mistakes, pair by pair; without enough of those, the commonest ones."""
    pairs, counts = np.unique(actual * width + predicted, return_counts=True)
    order = np.lexsort((-counts, pairs // width == pairs % width))
    named = np.stack(np.divmod(pairs[order], width), axis=1).ravel()
    return np.array(list(dict.fromkeys(named.tolist()))[:_MOST_CONFUSED], int)


def _cell(count: int, total: int, is_hit: bool, as_share: bool) -> Html:
    if not count:
        return tag("td")
    share = count / total
    strength = 0.08 + 0.92 * share**0.7
    return tag(
        "td",
        (f"{share * 100:.0f}" if share >= 0.005 else "<1") if as_share else f"{count:,}",
        class_=("hit" if is_hit else "miss") + " full" * bool(strength > 0.7),
        style=f"--a:{strength:.2f}",
        title=f"{count:,} of {total:,}",
    )
