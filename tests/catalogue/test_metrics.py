"""Each metric, gathered over batches of which the last is padded, matches scikit-learn's for the whole."""

import numpy as np
import pytest
import yaml

from cltrain.data.description import Target, TargetStatistics
from cltrain.engine import jit
from cltrain.nn import Batch, Metric
from cltrain.tasks.regression.units import Units
from tests.nn.objectives import classes, objective_of

SAMPLES, BATCH, CLASSES = 47, 13, 5
UNITS = Units((5e3,) * CLASSES, (3.0,) * CLASSES)


def problem(name):
    """Outputs, targets and what those are. Outputs have few digits, so that some tie."""
    random = np.random.default_rng(0)
    labels, flags = random.integers(CLASSES, size=SAMPLES), random.integers(2, size=(SAMPLES, CLASSES))
    noise, masks = random.normal(size=(SAMPLES, CLASSES)), random.integers(CLASSES + 1, size=(SAMPLES, 3, 7))
    scores = noise + np.eye(CLASSES)[labels]
    statistics = TargetStatistics(mean=UNITS.offset, std=UNITS.scale, low=0, high=1e4)
    maps = random.normal(size=(SAMPLES, 3, 7, CLASSES)) + np.eye(CLASSES + 1)[masks, :CLASSES]
    values = 5e3 + 3 * (noise + random.normal(0, 0.5, noise.shape))
    return {
        "classes": (scores, labels, classes(5)),
        "absent": (scores - [0, 0, 0, 0, 99], labels % 3, classes(5)),
        "soft": (scores, 0.1 + 0.5 * np.eye(CLASSES)[labels], classes(5, soft=True)),
        "two": (noise[:, :2] + np.eye(2)[labels % 2], labels % 2, classes(2)),
        "binary": ((noise[:, :1] + flags[:, :1] - 0.5).round(1), flags[:, 0], classes(2)),
        "labels": ((noise + flags - 0.5).round(1), flags * 1.0, classes(5, task="multi_label")),
        "holes": (maps, masks, classes(6, ignored="f")),
        "values": (noise, values, Target(task="regression", statistics=statistics)),
    }[name]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def of_answers(function, average):
    def peer(sk, x, y):
        if y.shape == x.shape:
            answers = x > 0
        else:
            answers = x.argmax(-1) if x.shape[-1] > 1 else x[:, 0] > 0
            y, answers = y[y < CLASSES], answers[y < CLASSES]
        return getattr(sk.metrics, function)(y, answers, average=average, zero_division=0)

    return peer


def of_values(function):
    return lambda sk, x, y: getattr(sk.metrics, function)(y, x * 3 + 5e3)


def recall_at(k):
    def peer(sk, x, y):
        neighbours = sk.neighbors.NearestNeighbors(n_neighbors=k).fit(x).kneighbors(return_distance=False)
        return (y[neighbours] == y[:, None]).any(axis=1).mean()

    return peer


CASES = [
    ("accuracy", "classes", lambda sk, x, y: sk.metrics.accuracy_score(y, x.argmax(-1))),
    ("accuracy", "soft", lambda sk, x, y: sk.metrics.accuracy_score(y.argmax(-1), x.argmax(-1))),
    ("accuracy", "binary", lambda sk, x, y: sk.metrics.accuracy_score(y, x[:, 0] > 0)),
    ("accuracy", "labels", lambda sk, x, y: 1 - sk.metrics.hamming_loss(y, x > 0)),
    ("perplexity", "classes", lambda sk, x, y: np.exp(sk.metrics.log_loss(y, softmax(x)))),
    ("top_k: 2", "classes", lambda sk, x, y: sk.metrics.top_k_accuracy_score(y, x, k=2)),
    ("precision", "absent", of_answers("precision_score", "macro")),
    ("precision", "binary", of_answers("precision_score", "binary")),
    ("recall: macro", "two", of_answers("recall_score", "macro")),
    ("recall", "absent", of_answers("recall_score", "macro")),
    ("f1", "two", of_answers("f1_score", "binary")),
    ("f1: weighted", "classes", of_answers("f1_score", "weighted")),
    ("f1: micro", "labels", of_answers("f1_score", "micro")),
    ("iou", "holes", of_answers("jaccard_score", "macro")),
    ("auc", "binary", lambda sk, x, y: sk.metrics.roc_auc_score(y, x[:, 0])),
    ("auc", "two", lambda sk, x, y: sk.metrics.roc_auc_score(y, softmax(x)[:, 1])),
    ("auc", "classes", lambda sk, x, y: sk.metrics.roc_auc_score(y, softmax(x), multi_class="ovr")),
    ("auc", "labels", lambda sk, x, y: sk.metrics.roc_auc_score(y, x)),
    ("recall_at_k", "classes", recall_at(1)),
    ("recall_at_k: 3", "classes", recall_at(3)),
    ("mae", "values", of_values("mean_absolute_error")),
    ("mse", "values", of_values("mean_squared_error")),
    ("rmse", "values", lambda *given: of_values("mean_squared_error")(*given) ** 0.5),
    ("r2", "values", of_values("r2_score")),
]
COVERS = {"metric": [*(case for case, *_ in CASES), "coverage"]}  # tests/tasks/test_quantiles.py has that.


def measure(device, case, outputs, targets, about):
    metric = Metric.parse(yaml.safe_load(case))
    fitted = {"units": UNITS} if about.task == "regression" else {}
    objective, state, found = objective_of(about, [], [metric], **fitted), device.state(), {}

    def function(tensors):
        batch = {"output": [Batch(tensors["x"], tensors["y"], tensors["weight"])]}
        results = objective.sums(batch) | objective.rows(batch)
        found.update({name: [] for name in results})
        return results

    for start in range(0, len(outputs), BATCH):
        rows = np.arange(start, start + BATCH)
        x = np.concatenate([outputs, np.full_like(outputs[:1], np.nan)]).take(rows, 0, mode="clip")
        state.update({"x": x, "y": targets.take(rows, 0, mode="clip"), "weight": (rows < len(outputs)) * 1.0})
        if not start:
            program = jit(function, state)
        program()
        for name, parts in found.items():
            parts.append(state[name])
    join = np.concatenate if metric.keeps_rows else sum
    return metric.result({name.rpartition(".")[2]: join(parts) for name, parts in found.items()})


@pytest.mark.parametrize(("case", "name", "peer"), CASES, ids=[f"{case} {name}" for case, name, _ in CASES])
def test_metric_matches_scikit_learn(device, sklearn, case, name, peer):
    outputs, targets, about = problem(name)
    expected = peer(sklearn, outputs, targets)
    assert expected not in (0, 1)
    tolerance = 1e-4 if name == "values" else 1e-6  # Float32 has three decimals at 5,000.
    assert measure(device, case, outputs, targets, about) == pytest.approx(expected, rel=tolerance)


def test_auc_still_ranks_probabilities_that_round_to_one(device):
    outputs, labels = np.array([[0, 30.0], [0, 31], [0, 32], [0, 33]]), np.array([0, 0, 1, 1])
    assert measure(device, "auc", outputs, labels, classes(2)) == 1
    assert np.isnan(measure(device, "auc", outputs, labels * 0, classes(2)))


def test_recall_at_k_gives_nothing_for_a_collapse_and_skips_lone_samples(device):
    labels = np.array([0, 0, 1, 1, 2])
    assert measure(device, "recall_at_k", np.full((5, CLASSES), 0.3), labels, classes(5)) == 0
    assert measure(device, "recall_at_k", np.eye(CLASSES)[labels], labels, classes(5)) == 1
