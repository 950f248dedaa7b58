"""What an embedder puts near each sample."""

from collections.abc import Sequence

import numpy as np

from cltrain.data.feeding.epochs import epoch_order
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.distances import squared_distance_rows
from cltrain.tasks import sections as s
from cltrain.tasks.classification.report import MOST_CLASSES

_NEIGHBOURS, _DRAWN, _MOST_MAPPED, _WIDEST_MAPPED = 4, 6, 10, 2048


def report(classes: Sequence[str], embeddings: Array, true: Array) -> list[s.Section]:
    """`true` has places in `classes`."""
    if len(embeddings) < 2 or not np.isfinite(embeddings).all():
        return [s.Section("Neighbours", ["Neighbours need two or more samples, with finite embeddings."])]
    nearest, to_own = _search(embeddings, true)
    has_peer, hit = np.isfinite(to_own), true[nearest[:, 0]] == true

    def example(row: int) -> s.Example:
        labels = {
            x: s.Marked(classes[true[x]], "good" if true[x] == true[row] else "bad") for x in nearest[row]
        }
        return s.Example(row, {"class": s.Marked(classes[true[row]])}, neighbours=labels)

    drawn = s.Examples([*map(example, np.sort(epoch_order(len(true), 0, 0)[:_DRAWN]))])
    parts: list[s.Part] = ["These random samples are shown with their nearest neighbours:", drawn]
    if strays := [*map(example, s.worst_rows(to_own, has_peer & ~hit))]:
        parts += ["These are furthest from their own class:", s.Examples(strays)]
    sections = [s.Section("Neighbours", parts)]
    if has_peer.any():
        sections.append(_by_class(classes, true[has_peer], hit[has_peer]))
    if 2 <= embeddings.shape[1] <= _WIDEST_MAPPED:
        sections.append(_map(classes, embeddings, true))
    return sections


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


def _by_class(classes: Sequence[str], labels: Array, hit: Array) -> s.Section:
    present, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
    shares = np.bincount(places, hit) / counts
    weakest = np.argsort(shares, kind="stable")[:MOST_CLASSES]
    rows = [[classes[present[x]], s.Share(shares[x], bar=True), counts[x]] for x in weakest]
    note = "Recall at 1 is the share of samples whose nearest neighbour has their class."
    table = s.Table(["class", "recall at 1", "samples"], rows)
    return s.Section("Scores by class", [f"{note} The weakest come first.", table], narrow=True)


def _map(classes: Sequence[str], embeddings: Array, labels: Array) -> s.Section:
    centred = embeddings - embeddings.mean(0, dtype=np.float64)
    y, x = (centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -2:]).T
    present, counts = np.unique(labels, return_counts=True)
    commonest = np.sort(present[np.argsort(-counts, kind="stable")[:_MOST_MAPPED]])
    series = [s.Series(classes[each], x[labels == each], y[labels == each]) for each in commonest]
    which = f"The {_MOST_MAPPED} commonest classes" if len(present) > _MOST_MAPPED else "The embeddings"
    note = f"{which} are projected on the first two principal components."
    return s.Section("Map", [note, s.Plot("second component", "first component", series)], narrow=True)
