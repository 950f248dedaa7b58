"""What a model scores that has learned nothing, on the same samples and by the same metrics."""

import math
from dataclasses import dataclass

import numpy as np

from cltrain.engine.graph.dtypes import Array, as_array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.nn.batch import Batch
from cltrain.nn.metrics.ranking import RecallAtK
from cltrain.nn.objective import Objective
from cltrain.report.findings import Findings, some_rows
from cltrain.report.page import shortened
from cltrain.tasks.class_scores import IGNORED, actual_answers

_TRAINING_VALUES, _CHUNK_VALUES, _MOST_FEATURES = 2**24, 2**20, 3072
_RAREST = 1e-7


@dataclass(frozen=True)
class Baseline:
    does: str
    """Goes on from "The baseline"."""
    metrics: dict[str, float]


def baseline(found: Findings) -> Baseline:
    if found.pipeline.objective.embeds:
        return _without_embedding(found)
    train = found.splits.get("train", found.samples).wanted
    targets = np.asarray(train[some_rows(len(train), max(1, _TRAINING_VALUES // train[0].size))])
    does, output = (_mean if found.about.kind == "values" else _frequencies)(found, targets)
    return Baseline(does, _scores(found, output))


def _logit(shares: Array) -> Array:
    shares = shares.clip(_RAREST, 1 - _RAREST)
    return np.log(shares / (1 - shares))


def _mean(found: Findings, targets: Array) -> tuple[str, Array]:
    units = found.about.units
    output = (targets.mean(0, dtype=np.float64) - units.offset) / units.scale
    squashed = any(loss.takes_logits for loss in found.pipeline.objective.losses)
    what = "sample" if found.description.target_is_input else "target"
    return f"always predicts the mean {what}", _logit(output) if squashed else output


def _frequencies(found: Findings, targets: Array) -> tuple[str, Array]:
    about, width = found.about, len(found.about.classes)
    if about.kind == "classes":
        labels = actual_answers(about, targets)
        counts = np.bincount(labels[labels != IGNORED], minlength=width)
        shares = counts / max(counts.sum(), 1)
    else:
        shares = targets.reshape(-1, width).mean(0, dtype=np.float64)
    if about.kind == "multi_label":
        return "gives each label its frequency, whatever the input", _logit(shares)
    does = f"always predicts the commonest class, “{shortened(about.classes[shares.argmax()])}”"
    if found.outputs.shape[-1] == 1:
        return does, _logit(shares[1:])
    return does, _logit(shares) if about.one_vs_rest else np.log(np.maximum(shares, _RAREST))


def _scores(found: Findings, output: Array) -> dict[str, float]:
    """Of one constant output, which is what comes before any final activation."""
    own, shape = found.pipeline.objective, found.outputs.shape[1:]
    objective = Objective(own.losses, own.metrics, None, own.targets)
    size, sums, rows = max(1, _CHUNK_VALUES // math.prod(shape)), [], []
    for start in range(0, len(found.targets), size):
        target, dtype = as_array(found.targets[start : start + size])
        arrays = {"output": np.broadcast_to(output.astype("f4"), (len(target), *shape)), "target": target}
        batch = Batch(
            placeholder("output", arrays["output"].shape), placeholder("target", target.shape, dtype)
        )
        sums.append(evaluate(objective.sums(batch), arrays))
        rows.append(evaluate(objective.rows(batch), arrays))
    added = {name: np.asarray(np.sum([part[name] for part in sums], 0, np.float64)) for name in sums[0]}
    results = objective.results(added | {name: np.concatenate([x[name] for x in rows]) for name in rows[0]})
    if own.compares_samples:
        del results["loss"]  # It depends on what shares a batch.
    return results


def _without_embedding(found: Findings) -> Baseline:
    count = len(found.samples)
    if found.pipeline.network.reads_ids:
        does, points = "picks neighbours at random", np.random.default_rng(0).normal(size=(count, 8))
    else:
        size = math.prod(found.description.input_shape)
        features = some_rows(size, _MOST_FEATURES)
        points = np.stack([found.samples.inputs[row].ravel()[features] for row in range(count)])
        does = "finds neighbours among the raw inputs"
        does += f", by {len(features):,} of their values" * (len(features) < size)
    rows = {"embeddings": points, "labels": found.targets, "weight": np.ones(count)}
    metrics = found.pipeline.objective.metrics
    return Baseline(does, {each.label: each.result(rows) for each in metrics if isinstance(each, RecallAtK)})
