import numpy as np
import pytest

from cltrain.engine import constant, iota
from cltrain.engine.reference.interpreter import evaluate
from cltrain.optim.schedulers import Scheduler


def rates(entry, epochs, steps):
    """For a peak of 2, and four steps an epoch."""
    scheduler = Scheduler.parse(entry)
    hyper = {name: constant(float(value)) for name, value in scheduler.hyperparameters(epochs, 4).items()}
    return evaluate({"lr": scheduler.rate(constant(2.0), iota(steps), hyper).broadcast_to((steps,))}, {})[
        "lr"
    ]


@pytest.mark.parametrize(
    ("entry", "epochs", "expected"),
    [
        ("constant", 1, [2, 2, 2, 2]),
        ({"constant": {"warmup_epochs": 0.5}}, 1, [1, 2, 2, 2]),
        ({"cosine": 1}, 2, [0.5, 1, 1.5, 2, 2, 1 + 0.5**0.5, 1, 1 - 0.5**0.5, 0, 0, 0]),
        ({"cosine": {"warmup_epochs": 2}}, 1, [0.25, 0.5, 0.75, 1]),
        ({"cosine": {"warmup_epochs": 0.01}}, 1, [2, 1 + 0.5**0.5, 1]),
        ({"linear": {"warmup_steps": 2, "min_lr": 1}}, 1, [1, 2, 2, 1.5, 1, 1]),
        ({"step": {"milestones": [1], "gamma": 0.5, "warmup_steps": 2}}, 2, [1, 2, 2, 2, 1]),
        ({"cosine": {"min_lr": 3}}, 1, [2, 2, 2, 2]),
        ({"one_cycle": {"pct_start": 0.1, "anneal_strategy": "linear"}}, 1, [2, 4 / 3, 2 / 3, 0, 0]),
    ],
)
def test_rates(entry, epochs, expected):
    np.testing.assert_allclose(rates(entry, epochs, len(expected)), expected, atol=1e-5)
