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
    ],
)
def test_rates(entry, epochs, expected):
    np.testing.assert_allclose(rates(entry, epochs, len(expected)), expected, atol=1e-6)


def test_cosine_matches_pytorch(torch):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=2.0)
    peer, expected = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20, eta_min=0.1), []
    for _ in range(20):
        expected += peer.get_last_lr()
        optimizer.step()
        peer.step()
    np.testing.assert_allclose(rates({"cosine": {"min_lr": 0.1}}, 5, 20), expected, rtol=1e-6)
