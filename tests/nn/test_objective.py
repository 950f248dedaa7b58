import numpy as np
import pytest

from cltrain.engine import constant, softmax
from cltrain.engine.reference.interpreter import evaluate
from cltrain.nn import Batch
from cltrain.nn.losses.classification import CrossEntropy
from cltrain.nn.metrics.classification import Accuracy
from tests.nn.objectives import classes, objective_of

LOGITS = np.log([[0.7, 0.2, 0.1], [0.1, 0.5, 0.4], [0.25, 0.25, 0.5]]) + 3
LABELS = np.array([0, 2, 2])
LOSS = -np.log([0.7, 0.4, 0.5]).mean()


def batch_of(*parts):
    return {"output": [Batch(*parts)]}


def value(tensor):
    return evaluate({"value": tensor}, {})["value"]


def test_padding_counts_for_nothing_and_batches_add_up_exactly():
    objective = objective_of(classes(3), [CrossEntropy()], [Accuracy()])
    whole = batch_of(constant(LOGITS[:2]), constant(LABELS[:2]))
    padded = batch_of(constant([LOGITS[2], [np.nan] * 3]), constant([2, 2]), constant([1.0, 0.0]))
    first, second = (evaluate(objective.sums(batch), {}) for batch in (whole, padded))
    totals = {key: first[key] + second[key] for key in first}
    assert objective.results(totals) == pytest.approx({"loss": LOSS, "accuracy": 2 / 3})
    assert value(objective.loss(padded)) == pytest.approx(np.log(2))


def test_losses_are_weighted():
    objective = objective_of(classes(3), [CrossEntropy(loss_weight=2), CrossEntropy(loss_weight=0.5)], [])
    batch = batch_of(constant(LOGITS), constant(LABELS))
    assert value(objective.loss(batch)) == pytest.approx(2.5 * LOSS)
    assert objective.results(evaluate(objective.sums(batch), {})) == pytest.approx({"loss": 2.5 * LOSS})


def test_a_final_softmax_is_not_applied_twice():
    objective, output = (
        objective_of(classes(3), [CrossEntropy()], [], final_activation="softmax", shape=(3,)),
        softmax(constant(LOGITS)),
    )
    assert value(objective.loss(batch_of(output, constant(LABELS)))) == pytest.approx(LOSS)
    np.testing.assert_allclose(
        value(objective.tasks["output"].probabilities(constant(value(output)))), np.exp(LOGITS - 3), 1e-5
    )


def test_each_position_may_have_a_label():
    batch = batch_of(constant(LOGITS[None]), constant(LABELS[None]), constant([1.0]))
    assert value(objective_of(classes(3), [CrossEntropy()], []).loss(batch)) == pytest.approx(LOSS)
