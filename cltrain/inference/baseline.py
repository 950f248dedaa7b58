"""What a model scores that has learned nothing, on the same samples and by the same metrics."""

import math
from dataclasses import dataclass

import numpy as np

from cltrain.data.feeding.epochs import epoch_order
from cltrain.data.samples import Samples
from cltrain.engine.graph.dtypes import Array
from cltrain.experiment.pipeline import Pipeline

MOST_SAMPLES, MOST_EMBEDDINGS, FEWEST_SAMPLES = 10_000, 2_000, 8
MOST_OUTPUT_VALUES, MOST_INPUT_VALUES = 2**25, 2**28


@dataclass(frozen=True)
class BaselineScores:
    name: str
    """It follows "The baseline" in a sentence."""
    metrics: dict[str, float]


def some_rows(samples: int, most: int) -> Array:
    """All rows, or always the same random ones."""
    return np.arange(samples) if samples <= most else np.sort(epoch_order(samples, 0, 0)[:most])


def most_on_host(pipeline: Pipeline) -> int:
    """The most samples whose outputs are looked at without a device."""
    outputs = sum(math.prod(task.shape) for task in pipeline.tasks.values())
    inputs = sum(math.prod(each.shape) for each in pipeline.schema.inputs.values())
    most = max(min(MOST_OUTPUT_VALUES // outputs, MOST_INPUT_VALUES // inputs), FEWEST_SAMPLES)
    return min(most, MOST_EMBEDDINGS) if any(x.compares_samples for x in pipeline.tasks.values()) else most


def score_baseline(
    pipeline: Pipeline, train: Samples[Array], samples: Samples[Array], share: int = 1
) -> BaselineScores:
    """Fitted to `train`, and scored on `samples`: all, or as many as one `share` of the host holds."""
    baselines, targets, most = {}, {}, max(most_on_host(pipeline) // share, FEWEST_SAMPLES)
    for output, task in pipeline.tasks.items():
        known, scored = (np.arange(len(each))[each.labelled(output)] for each in (train, samples))
        part = samples.take(scored[some_rows(len(scored), most)])
        seen = train.targets[output][
            known[some_rows(len(known), max(1, MOST_OUTPUT_VALUES // math.prod(task.shape)))]
        ]
        baselines[output], targets[output] = (
            task.baseline(np.asarray(seen), part.inputs),
            part.targets[output],
        )
    names = [f"{f'for {output} ' * (len(baselines) > 1)}{each.name}" for output, each in baselines.items()]
    with np.errstate(all="ignore"):
        return BaselineScores(", and ".join(names), pipeline.objective.score_baselines(baselines, targets))
