"""The recipe for a table of numbers, categories and dates, scaled by its size and by the device."""

import math
from dataclasses import dataclass

import numpy as np

from cltrain.data.schema import Schema
from cltrain.engine.devices import list_devices
from cltrain.nn.layers.tabular import MOST_BINS
from cltrain.threads import thread_count

_FLOPS_PER_CORE, _CORES_OF_A_GPU = 900e9, 32
"""What a run may cost. A core does that in about half a minute."""
_SIZES = ((True, 8, 128), (False, 8, 128), (False, 4, 128), (False, 2, 64))
"""Whether to cross-validate, the members and the units. The first that the device affords is taken."""
_FOLDS, _FEWEST_FOR_FOLDS, _WIDTH = 5, 20, 4
_MOST_BINS_IN_ALL = 4096
_ENOUGH_EPOCHS, _FEWEST_EPOCHS = 20, 4


@dataclass(frozen=True)
class Recipe:
    rows: int
    folds: int | None
    members: int
    units: int
    bins: int
    batch_size: int
    epochs: int

    def layers(self, schema: Schema) -> list[str]:
        embedding = f"piecewise_linear: {{bins: {self.bins}}}    # a learned curve for each number"
        hidden = [f"dense: {{units: {self.units}, activation: relu}}", "dropout: 0.15"]
        members = f"ensemble: {self.members}    # networks that share the dense layers' weights"
        return [*[embedding] * bool(_numbers(schema)), members, *hidden, *hidden]

    def training(self) -> str:
        # An epoch of more steps applies the decay more often.
        decay = 0.2 if self.rows < 10_000 else 0.05
        ema = round(1 - 1 / np.clip(2 * self.rows / self.batch_size, 20, 1000), 3)
        return (
            f"optimizer:\n  adamw: {{lr: 0.02, weight_decay: {decay}}}\n"
            "scheduler:\n  cosine: {warmup_epochs: 1}\n"
            f"train:\n  epochs: {self.epochs}    # the best of them is kept\n"
            + "  tolerance: 0.01    # or a later one within 1% of it, which suits the folds' average\n"
            * bool(self.folds)
            + f"  ema: {ema}    # the weights that are kept are an average over the last steps\n"
        )


def choose_recipe(schema: Schema, rows: int, copies: int, can_fold: bool) -> Recipe:
    """`copies` of the model train if there are no folds."""
    batch_size = int(np.clip(2 ** round(math.log2(max(rows / 16, 1))), 32, 256 if rows < 200_000 else 1024))
    features = _WIDTH * _numbers(schema) + sum(
        16 if x.categories else x.shape[0] for x in schema.inputs.values()
    )
    bins = int(np.clip(min(rows**1.5 / 32_000, _MOST_BINS_IN_ALL / max(_numbers(schema), 1)), 4, MOST_BINS))
    budget = _budget()
    for cross_validates, members, units in _SIZES if list_devices() else _SIZES[-1:]:  # NumPy is slow.
        folds = _FOLDS if cross_validates and can_fold and rows >= _FEWEST_FOR_FOLDS else None
        # Validation runs each fold's copy on all rows, forwards only.
        passes = folds - 1 + folds / 3 if folds else copies
        epochs = int(budget / (6 * members * (features + units) * units * rows * passes))
        if epochs >= _ENOUGH_EPOCHS:
            break
    epochs = min(max(epochs, _FEWEST_EPOCHS), 60 if rows < 2000 else 30)
    return Recipe(rows, folds, members, units, bins, batch_size, epochs)


def _numbers(schema: Schema) -> int:
    return sum(len(each.quantiles or ()) for each in schema.inputs.values())


def _budget() -> float:
    has_gpu = any(each.kind == "gpu" for each in list_devices())
    return _FLOPS_PER_CORE * (_CORES_OF_A_GPU if has_gpu else np.clip(thread_count(), 2, _CORES_OF_A_GPU))
