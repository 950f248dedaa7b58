"""Ids from users' data are checked on the host, since a kernel would silently clamp them."""

import numpy as np

from cltrain.data.dataset import Dataset
from cltrain.data.transforms import apply_transforms
from cltrain.engine.graph.dtypes import Array, as_array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.experiment.pipeline import Pipeline
from cltrain.nn.building.trace import Lookup
from cltrain.spec.problems import ConfigError, Problem

_VALUES_AT_ONCE = 1 << 22


def check_ids(pipeline: Pipeline, samples: Array, label: str) -> None:
    """Raises at the line of an embedding that would get anything but its ids. `label` names the samples."""
    if not pipeline.network.reads_ids:
        return
    step = max(_VALUES_AT_ONCE // samples[0].size, 1)
    for start in range(0, len(samples), step):
        raw, dtype = as_array(samples[start : start + step])
        x = apply_transforms(pipeline.transforms, placeholder("raw", raw.shape, dtype))
        for lookup in pipeline.network.lookups(x):
            ids = evaluate({"ids": lookup.ids}, {"raw": raw})["ids"]
            wrong = ~((ids >= 0) & (ids < lookup.limit) & (ids == np.floor(ids)))
            if wrong.any():
                first = tuple(np.argwhere(wrong)[0])
                raise _refusal(lookup, float(ids[first]), f"sample {start + first[0]} of {label}")


def check_dataset_ids(pipeline: Pipeline, dataset: Dataset) -> None:
    for name, split in dataset.splits.items():
        check_ids(pipeline, split.inputs, f"the {name} split")


def _refusal(lookup: Lookup, value: float, sample: str) -> ConfigError:
    advice = "Ids must reach it as they are: remove the transforms or layers that change them."
    if value.is_integer() and value > 0:
        advice = "Correct the data, or train with a larger 'input_dim'."
    message = f"expected whole numbers from 0 to {lookup.limit - 1}, found {value:.8g} in {sample}. {advice}"
    return ConfigError(Problem(message, lookup.place, lookup.path))
