import pytest

from cltrain.errors import InputError
from cltrain.optim.optimizers import Optimizer


@pytest.mark.parametrize("entry", [{"sgd": 0.3}, {"AdamW": {"learning_rate": 0.3}}])
def test_spellings_of_the_learning_rate(entry):
    assert Optimizer.parse(entry).lr == 0.3


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"sgd": {"nesterov": True}}, "nothing without momentum"),
        ({"sgd": {"momentum": 0.9, "nesterov": True, "dampening": 0.1}}, "cannot be combined with"),
        ({"adam": {"clipnorm": 1}}, "train: {clip_norm: 1}"),
        ({"adam": {"lr": -1}}, "at least 0"),
    ],
)
def test_options_that_cannot_work(entry, message):
    with pytest.raises(InputError, match=message):
        Optimizer.parse(entry)
