import numpy as np
import pytest

from cltrain.engine import constant, softmax
from cltrain.engine.reference.interpreter import evaluate
from cltrain.nn import Batch
from cltrain.nn.losses.classification import CrossEntropy
from cltrain.nn.metrics.classification import Accuracy
from cltrain.tasks.objective import Objective

LOGITS = np.log([[0.7, 0.2, 0.1], [0.1, 0.5, 0.4], [0.25, 0.25, 0.5]]) + 3
LABELS = np.array([0, 2, 2])
LOSS = -np.log([0.7, 0.4, 0.5]).mean()


def value(tensor):
    return evaluate({"value": tensor}, {})["value"]


def test_padding_counts_for_nothing_and_batches_add_up_exactly():
    objective = Objective([CrossEntropy()], [Accuracy()])
    whole = Batch(constant(LOGITS[:2]), constant(LABELS[:2]))
    padded = Batch(constant([LOGITS[2], [np.nan] * 3]), constant([2, 2]), constant([1.0, 0.0]))
    first, second = (evaluate(objective.sums(batch), {}) for batch in (whole, padded))
    totals = {key: first[key] + second[key] for key in first}
    assert objective.results(totals) == pytest.approx({"loss": LOSS, "accuracy": 2 / 3})
    assert value(objective.loss(padded)) == pytest.approx(np.log(2))


def test_losses_are_weighted():
    objective = Objective([CrossEntropy(loss_weight=2), CrossEntropy(loss_weight=0.5)], [])
    batch = Batch(constant(LOGITS), constant(LABELS))
    assert value(objective.loss(batch)) == pytest.approx(2.5 * LOSS)
    assert objective.results(evaluate(objective.sums(batch), {})) == pytest.approx({"loss": 2.5 * LOSS})


def test_a_final_softmax_is_not_applied_twice():
    objective, output = Objective([CrossEntropy()], [], ends_in="softmax"), softmax(constant(LOGITS))
    assert value(objective.loss(Batch(output, constant(LABELS)))) == pytest.approx(LOSS)
    np.testing.assert_allclose(
        value(objective.probabilities(constant(value(output)))), np.exp(LOGITS - 3), 1e-5
    )


def test_each_position_may_have_a_label():
    batch = Batch(constant(LOGITS[None]), constant(LABELS[None]), constant([1.0]))
    assert value(Objective([CrossEntropy()], []).loss(batch)) == pytest.approx(LOSS)
