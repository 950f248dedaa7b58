"""Permutation importance: how much the loss rises when one of a table's columns is shuffled."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cltrain.data.features.window import Window
from cltrain.data.samples import Samples
from cltrain.data.schema import Schema
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.inference.baseline import MOST_SAMPLES, most_on_host, some_rows
from cltrain.inference.evaluation import evaluator, samples_to_measure
from cltrain.inference.evaluator import Evaluator
from cltrain.inference.loading import LoadedModel

_ROWS_WANTED, _MOST_SHUFFLES = 2000, 5  # Few samples are shuffled several times, which evens out chance.


@dataclass(frozen=True)
class Explanation:
    checkpoint: Path
    split: str
    samples: int
    loss: float
    importance: dict[str, float]


def has_columns(schema: Schema) -> bool:
    return bool(schema.dialect) and all(
        x.cell_type and not isinstance(x, Window) for x in schema.features.values()
    )


def explain(model: LoadedModel, split: str | None = None, data: Path | None = None) -> Explanation:
    if not has_columns(model.schema):
        raise InputError(
            f"{model.path}: explain ranks the columns of a table, and this model reads no single rows of one."
        )
    model, name, samples = samples_to_measure(model, split, data)
    samples = samples.take(some_rows(len(samples), min(MOST_SAMPLES, most_on_host(model.pipeline))))
    loss = (measure := evaluator(model, samples, name if data else f"the {name} split"))()["loss"]
    return Explanation(model.path, name, len(samples), loss, importance(model.schema, samples, measure, loss))


def importance(schema: Schema, samples: Samples[Array], measure: Evaluator, loss: float) -> dict[str, float]:
    """By column, the highest first. `measure` is that of the samples, on which it gave this `loss`."""
    generator, shuffles = np.random.default_rng(0), np.clip(_ROWS_WANTED // len(samples), 1, _MOST_SHUFFLES)
    orders, rises = [generator.permutation(len(samples)) for _ in range(shuffles)], {}
    for column, name, place in _places(schema):
        losses, values = [], np.asarray(samples.inputs[name][:])
        for order in orders:
            shuffled = values.copy()
            shuffled[..., place] = values[..., place][order]
            measure.refill(name, shuffled)
            losses.append(measure()["loss"])
        rises[column] = float(np.mean(losses)) - loss
        measure.refill(name, values)
    return dict(sorted(rises.items(), key=lambda item: -item[1]))


def _places(schema: Schema) -> Iterator[tuple[str, str, slice]]:
    """Each column, with the input that holds it and its part of that input's last axis."""
    for name, columns in schema.columns_of.items():
        end = 0
        for column in columns:
            start, end = end, end + math.prod(schema.features[column].shape)
            yield column, name, slice(start, end) if schema.is_joined(name) else slice(None)
