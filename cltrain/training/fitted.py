"""First weights that layers compute from the training samples, such as a whitening kernel."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from cltrain.engine.graph.dtypes import Array, as_array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.experiment.dataset import Dataset
from cltrain.experiment.pipeline import Pipeline

_VALUES_SEEN = 2**22


def fitted_weights(pipeline: Pipeline, dataset: Dataset, known: Collection[str]) -> dict[str, Array]:
    """All but those that are `known`. They see a random part of the samples that the transforms saw."""
    network, inputs = pipeline.network.single, pipeline.schema.inputs
    if not (wanted := [name for name in network.fitted if name not in known]):
        return {}
    train = dataset.division.to_fit(dataset.splits["train"])
    count = math.ceil(_VALUES_SEEN / sum(math.prod(each.shape) for each in inputs.values()))
    rows = np.sort(np.random.default_rng(0).permutation(len(train))[:count])
    typed = {name: as_array(train.inputs[name][rows]) for name in inputs}
    raw = {name: placeholder(name, x.shape, dtype) for name, (x, dtype) in typed.items()}
    fits = replace(pipeline, network=network).forward(None, raw).fits
    seen = evaluate({name: fits[name].input for name in wanted}, {name: x for name, (x, _) in typed.items()})
    return {name: fits[name].function(seen[name]) for name in wanted}
