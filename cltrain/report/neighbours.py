"""What an embedder puts near each sample."""

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.nn.distances import squared_distance_rows
from cltrain.report.charts import COLOURS, Series, clouds
from cltrain.report.classes import MOST_SHOWN
from cltrain.report.findings import Findings, some_rows
from cltrain.report.markup import Content, Html, grid, meter, note, section, shortened, table, tag
from cltrain.report.pictures import strip
from cltrain.report.samples import are_pictures, inputs_of, listing, names_of, pixels_of, worst
from cltrain.tasks.class_scores import actual_answers

_TITLE, _NEIGHBOURS, _STRIPS = "Neighbours", 4, 6
_WIDEST_MAPPED = 2048


def neighbours(found: Findings) -> Content:
    if len(found.outputs) < 2 or not np.isfinite(found.outputs).all():
        return section(_TITLE, note("Neighbours need two or more samples, with finite embeddings."))
    labels = actual_answers(found.about, found.targets)
    nearest, to_own = _search(found.outputs, labels)
    has_peer, hit = np.isfinite(to_own), labels[nearest[:, 0]] == labels
    strays = worst(found, to_own, has_peer & ~hit)
    return (
        section(
            _TITLE,
            note("Samples drawn at random, each with its nearest:"),
            _shown(found, some_rows(len(labels), _STRIPS), nearest, labels),
            note("Those furthest from their own class:") if len(strays) else None,
            _shown(found, strays, nearest, labels) if len(strays) else None,
        ),
        grid(_by_class(found, labels[has_peer], hit[has_peer]), _map(found, labels), kind="halves"),
    )


def _search(points: Array, labels: Array) -> tuple[Array, Array]:
    """Each sample's nearest others, and its squared distance to the nearest of its class."""
    nearest, to_own = [], []
    for rows, squares in squared_distance_rows(points, points):
        np.fill_diagonal(squares[:, rows], np.inf)
        same = labels[rows, None] == labels
        # Of equally near ones those of other classes come first, as in the metric.
        nearest.append(np.lexsort((same, squares))[:, : min(_NEIGHBOURS, len(points) - 1)])
        to_own.append(np.where(same, squares, np.inf).min(1))
    return np.concatenate(nearest), np.concatenate(to_own)


def _shown(found: Findings, rows: Array, nearest: Array, labels: Array) -> Html:
    def judged(row: int, other: int) -> tuple[str, str]:
        name = shortened(found.about.classes[labels[other]], 24)
        return name, "soft" if other == row else "good" if labels[other] == labels[row] else "bad"

    if are_pictures(found):
        made = []
        for row, name in zip(rows[:_STRIPS], names_of(found, rows), strict=False):
            group = np.append(row, nearest[row])
            panels = ((x, *judged(row, y)) for x, y in zip(pixels_of(found, group), group, strict=True))
            made.append(strip(panels, tag("small", name)))
        return grid(made, kind="strips")
    others = nearest[rows, 0]
    columns = list(inputs_of(found, others).values())
    facts = {
        "is": [tag("b", judged(row, row)[0]) for row in rows],
        "its nearest is": [tag("b", name, class_=kind) for name, kind in map(judged, rows, others)],
        "its nearest": columns[0] if len(columns) == 1 else names_of(found, others),
    }
    return listing(found, rows, facts)


def _map(found: Findings, labels: Array) -> Content:
    if not 2 <= found.outputs.shape[1] <= _WIDEST_MAPPED:
        return None
    centred = found.outputs - found.outputs.mean(0, dtype=np.float64)
    y, x = (centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -2:]).T
    present, counts = np.unique(labels, return_counts=True)
    series = [
        Series(shortened(found.about.classes[label], 24), x[labels == label], y[labels == label], colour)
        for colour, label in enumerate(np.sort(present[np.argsort(-counts, kind="stable")[:COLOURS]]))
    ]
    which = f"The {COLOURS} commonest classes" if len(present) > COLOURS else "The embeddings"
    meaning = note(f"{which}, along the two directions in which all vary most.")
    return section("Map", meaning, clouds("second component", series, "first component"))


def _by_class(found: Findings, labels: Array, hit: Array) -> Content:
    present, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if not len(present):
        return None
    shares = np.bincount(places, hit) / counts
    rows = (
        [shortened(found.about.classes[present[x]]), meter(shares[x]), f"{counts[x]:,}"]
        for x in np.argsort(shares, kind="stable")[:MOST_SHOWN]
    )
    meaning = "The share of samples whose nearest is of their class, the weakest classes first."
    return section("Scores by class", note(meaning), table(["class", "recall at 1", "samples"], rows))
