"""The recipe for a table of numbers, categories and dates, scaled by its size and by the device."""

import math
from dataclasses import dataclass

import numpy as np

from cltrain.data.schema import Schema
from cltrain.engine.devices import list_devices
from cltrain.nn.layers.tabular import MOST_BINS
from cltrain.threads import thread_count

_FLOPS_PER_CORE, _CORES_OF_A_GPU = 750e9, 32
"""What a run may cost. A core does that in about half a minute."""
_SIZES = ((True, 8, 128), (False, 8, 128), (False, 4, 128), (False, 2, 64))
"""Whether to cross-validate, the members and the units. The first that the device affords is taken."""
_FOLDS, _WIDTH, _FEWEST_EPOCHS, _FEWEST_FOR_FOLDS = 5, 4, 4, 20


@dataclass(frozen=True)
class Recipe:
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
        return (
            "optimizer:\n  adamw: {lr: 0.01, weight_decay: 0.1}\n"
            "scheduler:\n  cosine: {warmup_epochs: 1}\n"
            f"train:\n  epochs: {self.epochs}    # the best of them is kept\n"
        )


def choose_recipe(schema: Schema, rows: int, copies: int, can_fold: bool) -> Recipe:
    batch_size = int(np.clip(2 ** round(math.log2(max(rows / 16, 1))), 32, 256 if rows < 200_000 else 1024))
    epochs = int(np.clip(3000 * batch_size / rows, 20, 60))
    features = _WIDTH * _numbers(schema) + sum(
        16 if x.categories else x.shape[0] for x in schema.inputs.values()
    )
    bins, budget = int(np.clip(rows // 160, 8, MOST_BINS)), _budget()
    for cross_validates, members, units in _SIZES if list_devices() else _SIZES[-1:]:  # NumPy is slow.
        folds = _FOLDS if cross_validates and can_fold and rows >= _FEWEST_FOR_FOLDS else None
        passes = folds - 1 if folds else copies
        affordable = int(budget / (6 * members * (features + units) * units * rows * passes))
        if affordable >= epochs:
            break
    return Recipe(folds, members, units, bins, batch_size, min(epochs, max(affordable, _FEWEST_EPOCHS)))


def _numbers(schema: Schema) -> int:
    return sum(len(each.quantiles or ()) for each in schema.inputs.values())


def _budget() -> float:
    has_gpu = any(each.kind == "gpu" for each in list_devices())
    return _FLOPS_PER_CORE * (_CORES_OF_A_GPU if has_gpu else np.clip(thread_count(), 2, _CORES_OF_A_GPU))
