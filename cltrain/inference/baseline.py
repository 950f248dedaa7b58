"""What a constant and a linear model score, on the same samples as a model and by the same metrics."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from cltrain.data.feeding.epochs import epoch_order
from cltrain.data.samples import Samples
from cltrain.data.schema import Schema
from cltrain.data.splits import FOLD
from cltrain.engine.graph.dtypes import Array
from cltrain.experiment.pipeline import Pipeline
from cltrain.tasks.base import LINEAR, Baseline, Task
from cltrain.tasks.objective import for_each_sample

MOST_SAMPLES, MOST_EMBEDDINGS, FEWEST_SAMPLES = 10_000, 2_000, 8
MOST_OUTPUT_VALUES, MOST_INPUT_VALUES = 2**25, 2**28
_MOST_TERMS, _MOST_CATEGORIES, _LINEAR_ROWS, _LINEAR_WORK = 1200, 200, (2000, 20_000), 2**23
Terms = Callable[[Samples[Array]], Array]
"""Gives what a linear model takes of each sample."""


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
    outputs = sum(task.values_on_host for task in pipeline.tasks.values())
    inputs = sum(math.prod(each.shape) for each in pipeline.schema.inputs.values())
    most = max(min(MOST_OUTPUT_VALUES // outputs, MOST_INPUT_VALUES // inputs), FEWEST_SAMPLES)
    return min(most, MOST_EMBEDDINGS) if any(x.compares_samples for x in pipeline.tasks.values()) else most


def score_baseline(
    pipeline: Pipeline,
    train: Samples[Array],
    samples: Samples[Array],
    share: int = 1,
    validation: Samples[Array] | None = None,
) -> BaselineScores:
    """Fitted to `train`, and scored on `samples`: all, or as many as one `share` of the host holds.

    Samples with folds are scored out of their fold. If they are only a part, `validation` is the whole.
    """
    scores = _score(pipeline, train, samples, share, validation, None)
    assert scores
    return scores


def score_linear(
    pipeline: Pipeline,
    train: Samples[Array],
    samples: Samples[Array],
    share: int = 1,
    validation: Samples[Array] | None = None,
) -> BaselineScores | None:
    """The same for a linear model, if the data is a plain table and each task has one."""
    terms = _linear_terms(pipeline.schema, train)
    if terms is None or any(x.target.positions or x.compares_samples for x in pipeline.tasks.values()):
        return None
    scores = _score(pipeline, train, samples, share, validation, terms)
    return scores and replace(scores, name=LINEAR)


def _score(
    pipeline: Pipeline,
    train: Samples[Array],
    samples: Samples[Array],
    share: int,
    validation: Samples[Array] | None,
    terms: Terms | None,
) -> BaselineScores | None:
    baselines, scored, most = {}, {}, max(most_on_host(pipeline) // share, FEWEST_SAMPLES)
    for output, task in pipeline.tasks.items():
        known = np.arange(len(samples))[samples.labelled(output)]
        part, found, places = samples.take(known[some_rows(len(known), most)]), [], []
        for seen, rows in _by_fold(train, part, samples if validation is None else validation, output):
            own = part.take(rows) if len(rows) < len(part) else part
            found.append(_fitted(task, output, train, seen, own, terms))
            places.append(rows)
        if not all(found):
            return None
        baselines[output], scored[output] = _joined([x for x in found if x], places, task), part
    names = [f"{f'for {output} ' * (len(baselines) > 1)}{each.name}" for output, each in baselines.items()]
    with np.errstate(all="ignore"):
        quick = (
            None if baselines.keys() - {output} else task.figures(baselines[output], part.targets[output][:])
        )
        metrics = quick or pipeline.objective.score_baselines(baselines, scored)
    return BaselineScores(", and ".join(names), metrics)


def _by_fold(
    train: Samples[Array], part: Samples[Array], validation: Samples[Array], output: str
) -> Iterator[tuple[Array, Array]]:
    """Rows of `train` to fit to, and the rows of `part` that are scored with them."""
    known = np.arange(len(train))[train.labelled(output)]
    if not (FOLD in part.inputs and train.origins and validation.origins and len(part)):
        yield known, np.arange(len(part))
        return
    for fold in np.unique(folds := part.inputs[FOLD][:]):
        held_out = validation.origins.rows[validation.inputs[FOLD][:] == fold]
        others = known[~np.isin(train.origins.rows[known], held_out)]
        yield others if len(others) else known, np.flatnonzero(folds == fold)


def _fitted(
    task: Task, output: str, train: Samples[Array], rows: Array, part: Samples[Array], terms: Terms | None
) -> Baseline | None:
    most = max(1, MOST_OUTPUT_VALUES // task.values_on_host)
    if terms:
        width = terms(train.take(rows[:1])).shape[1]
        most = int(np.clip(_LINEAR_WORK // (width * max(task.width, width // 100)), *_LINEAR_ROWS))
    rows = rows[some_rows(len(rows), most)]
    if output in train.present and np.ptp(weights := np.asarray(train.present[output][rows], np.float64)):
        # Each row is repeated in proportion to its weight.
        steps = (np.arange(count := max(len(rows), min(most, 8 * len(rows)))) + 0.5) / count
        rows = rows[np.searchsorted(np.cumsum(weights) / weights.sum(), steps)]
    targets = np.asarray(train.targets[output][rows])
    if terms is None:
        return task.baseline(targets, part.inputs)
    if (linear := task.linear_baseline(terms(train.take(rows)), targets)) is None:
        return None
    chunks = np.array_split(np.arange(len(part)), -(-len(part) // most) or 1)
    return _joined([linear(terms(part.take(each))) for each in chunks], chunks, task)


def _joined(parts: list[Baseline], places: list[Array], task: Task) -> Baseline:
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.concatenate(places))

    def whole(arrays: list[Array]) -> Array:
        each = zip(arrays, places, strict=True)
        return np.concatenate([for_each_sample(x, len(rows), task) for x, rows in each])[order]

    outputs = [each.output for each in parts if each.output is not None]
    return replace(
        parts[0], scores=whole([x.scores for x in parts]), output=whole(outputs) if outputs else None
    )


def _linear_terms(schema: Schema, train: Samples[Array]) -> Terms | None:
    """The encoded columns, the commonest values of each large category, and 1. Only for a plain table."""
    if not schema.dialect or not all(each.joins_columns for each in schema.features.values()):
        return None
    some = train.take(some_rows(len(train), _LINEAR_ROWS[1]))
    large = [name for name, each in schema.inputs.items() if each.categories]
    room = _MOST_TERMS - sum(each.shape[0] for each in schema.inputs.values() if not each.categories)
    if room <= len(large):
        return None
    most = min(_MOST_CATEGORIES, room // max(len(large), 1))
    common = {name: np.argsort(-np.bincount(some.inputs[name][:]), kind="stable")[:most] for name in large}

    def terms(samples: Samples[Array]) -> Array:
        given = {name: samples.inputs[name][:] for name in schema.inputs}
        parts = [x[:, None] == common[name] if name in common else x for name, x in given.items()]
        return np.hstack([*parts, np.ones((len(samples), 1))])

    return terms
