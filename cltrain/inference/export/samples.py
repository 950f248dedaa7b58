"""Made-up inputs for checking an export, since a model's data may be gone."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cltrain.data.tables.columns import CategoryColumn, Column, DateColumn, TextColumn
from cltrain.data.tables.encoding import TableEncoding
from cltrain.data.transforms import Normalize, ToFloat
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import placeholder

if TYPE_CHECKING:
    from cltrain.inference.model import Model

_SAMPLES, _TEXTS, _ROWS = 2, 4, 64
_UNSEEN = "Unseen-ñ 7"


def draw_samples(model: Model) -> Array:
    """Raw values in the range of the training data's: far outside it, a model saturates and hides faults."""
    description, network = model.checkpoint.description, model.pipeline.network
    generator, shape = np.random.default_rng(0), (_SAMPLES, *description.input_shape)
    if network.reads_ids:
        limit = min(lookup.limit for lookup in network.lookups(placeholder("input", shape)))
        ids = generator.integers(limit, size=shape).astype(np.float32)
        ids[-1, (shape[1] + 1) // 2 :] = 0  # Padding.
        return ids
    if description.input_dtype == "uint8":
        return generator.integers(256, size=shape).astype(np.float32)
    samples = generator.standard_normal(shape)
    for transform in reversed(model.checkpoint.transforms):
        if isinstance(transform, Normalize):
            samples = samples * np.asarray(transform.std) + np.asarray(transform.mean)
        elif isinstance(transform, ToFloat):
            samples = samples / np.asarray(transform.scale)
    return samples[..., : shape[-1]].astype(np.float32)  # `normalize` may widen grey to three channels.


def draw_columns(table: TableEncoding) -> dict[str, Array]:
    """Known values, a gap in each column, and text that training has not seen."""
    generator = np.random.default_rng(0)
    rows = _TEXTS if table.input_ids.vocabulary else _ROWS
    return {column.name: generator.permutation(_draw(column, rows, generator)) for column in table.columns}


def _draw(column: Column, rows: int, generator: np.random.Generator) -> Array:
    def pick(choices: list[str], count: int) -> list[str]:
        return np.resize(generator.permutation(np.array(choices or [""], object)), count).tolist()

    if isinstance(column, CategoryColumn):
        return np.array(["", _UNSEEN, *pick(list(column.ids), rows - 2)], object)
    if isinstance(column, TextColumn):
        lengths = np.linspace(1, column.length + 2, rows).astype(int)[1:]
        texts = [" ".join([_UNSEEN, *pick(list(column.ids), length)]) for length in lengths]
        return np.array(["", *texts], object)
    number = column.elapsed if isinstance(column, DateColumn) else column
    return np.append(generator.normal(number.mean, 1 / (number.scale or 1), rows - 1), np.nan)
