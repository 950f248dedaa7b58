"""A model's outputs as rows that people read: classes, labels, values, embeddings or neighbours."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.inference.model import Model
from cltrain.nn.distances import squared_distance_rows

LABEL_SEPARATOR = ";"


class Table(NamedTuple):
    header: tuple[str, ...]
    rows: Iterator[tuple[Any, ...]]


def _shortest(values: Array) -> list[float]:
    """By way of text, so that a float32 shows only the digits that it has."""
    return [float(str(value)) for value in values.astype(np.float32)]


def chosen_classes(model: Model, outputs: Array) -> Array:
    """The number of each sample's or position's class."""
    if outputs.shape[-1] > 1:
        return outputs.argmax(-1)
    shares = model.probabilities(outputs)
    return (outputs[..., 0] > 0).astype(int) if shares is None else shares.argmax(-1)


def tabulate(model: Model, names: Sequence[str], outputs: Array) -> Table:
    """A row for each sample. The outputs have the shape (samples, width)."""
    objective = model.pipeline.objective
    if objective.embeds or objective.targets.kind == "values":
        columns = model.checkpoint.description.columns or [f"embedding{i}" for i in range(outputs.shape[1])]
        rows = ((name, *_shortest(values)) for name, values in zip(names, outputs, strict=True))
        return Table(("input", *columns), rows)
    classes, shares = np.array(objective.targets.classes), model.probabilities(outputs)
    if objective.targets.kind == "multi_label":
        present = outputs > 0 if shares is None else shares > 0.5
        answers = [LABEL_SEPARATOR.join(classes[row]) for row in present]
        sureness = None if shares is None else np.maximum(shares, 1 - shares).prod(-1)
    else:
        answers = classes[chosen_classes(model, outputs)].tolist()
        sureness = None if shares is None else shares.max(-1)
    probabilities = [None] * len(names) if sureness is None else sureness.tolist()
    return Table(("input", "prediction", "probability"), zip(names, answers, probabilities, strict=True))


def neighbours(
    names: Sequence[str], queries: Array, others: Sequence[str], gallery: Array, top: int
) -> Table:
    """`top` rows for each query, the nearest first."""

    def rows() -> Iterator[tuple[Any, ...]]:
        for part, squares in squared_distance_rows(queries, gallery):
            for name, row in zip(names[part], squares, strict=True):
                near = np.flatnonzero(row <= np.partition(row, top - 1)[top - 1])
                near = near[np.argsort(row[near], kind="stable")[:top]]
                for rank, (index, distance) in enumerate(
                    zip(near.tolist(), np.sqrt(row[near]), strict=True), 1
                ):
                    yield name, rank, others[index], round(float(distance), 6)

    return Table(("input", "rank", "neighbour", "distance"), rows())
