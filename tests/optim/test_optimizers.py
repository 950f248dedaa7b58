import numpy as np
import pytest

from cltrain.engine import jit, open_device
from cltrain.errors import InputError
from cltrain.optim.optimizers import Optimizer

CASES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.5), "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3}),
]


@pytest.mark.parametrize(("name", "options"), CASES)
def test_twenty_updates_match_pytorch(torch, name, options):
    optimizer, generator = Optimizer.parse({name: options}), np.random.default_rng(0)
    hyper = {"lr": optimizer.lr, **optimizer.hyperparameters()}
    state = open_device("numpy").state()
    state.update(hyper | dict.fromkeys(["weight", "gradient", *optimizer.slots()], np.zeros(7)))
    state.update({"count": 1, "weight": generator.normal(size=7) * optimizer.lr})

    def update(now):
        coefficients = optimizer.coefficients({key: now[key] for key in hyper}, now["count"])
        weight, slots = optimizer.update(now["weight"], now["gradient"], now, coefficients)
        return {"weight": weight, "count": now["count"] + 1, **slots}

    program = jit(update, state)
    expected = torch.tensor(state["weight"], dtype=torch.float64)
    peer = getattr(torch.optim, name)([expected], **options)
    for _ in range(20):
        state["gradient"] = generator.normal(size=7)
        expected.grad = torch.tensor(state["gradient"], dtype=torch.float64)
        program()
        peer.step()
        np.testing.assert_allclose(state["weight"], expected, rtol=1e-6, atol=3e-6 * optimizer.lr)


@pytest.mark.parametrize("entry", [{"sgd": 0.3}, {"AdamW": {"learning_rate": 0.3}}])
def test_spellings_of_the_learning_rate(entry):
    assert Optimizer.parse(entry).lr == 0.3


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"sgd": {"nesterov": True}}, "nothing without momentum"),
        ({"sgd": {"momentum": 0.9, "nesterov": True, "dampening": 0.1}}, "does not go with"),
        ({"adam": {"groups": {}}}, "This version"),
        ({"adam": {"lr": -1}}, "at least 0"),
    ],
)
def test_options_that_cannot_work(entry, message):
    with pytest.raises(InputError, match=message):
        Optimizer.parse(entry)
