from pathlib import Path

import numpy as np
import pytest

from cltrain.experiment.config import parse_experiment
from cltrain.training.lr_range import Curve, range_test
from tests.tiny import write_tiny

LINE = """\
device: numpy
data: {source: {arrays: line.npz}, batch_size: 64, validation: 0}
model: [dense: {units: 1, use_bias: false, kernel_initializer: zeros}]
optimizer: sgd
scheduler: {cosine: {warmup_epochs: 5}}
"""


@pytest.fixture
def line(cli):
    """The loss is (w - 1)², so a step multiplies it by (1 - 2 * rate)²."""
    x = np.tile(np.float32([[1], [-1]]), (32, 1))
    np.savez("line.npz", x=x, y=x * 0.5)
    Path("line.yaml").write_text(LINE)
    return "line.yaml"


def test_each_step_has_its_rate_and_the_test_ends_when_the_loss_explodes(line):
    curve = range_test(parse_experiment(LINE), 0.6, 100, 60, lambda done, total: None)
    assert curve.rates == pytest.approx(np.geomspace(0.6, 100, 60)[: len(curve.rates)])
    assert curve.losses[:4] == pytest.approx(np.cumprod([1, *(1 - 2 * curve.rates[:3]) ** 2]), rel=1e-3)
    assert len(curve.rates) < 30 and curve.losses[-1] > 4


def test_the_suggested_rate_trains_far_better_than_the_default(cli):
    config = (
        "data: {source: penguins, batch_size: 32}\nmodel: [dense: 8, relu, dense: $outputs]\noptimizer: sgd"
    )
    Path("birds.yaml").write_text(config)
    found = cli.json("find-lr", "birds.yaml", "--max", 1000, "--device", "numpy")
    assert f"optimizer.lr={found['lr']:g}" in cli.err and "*" in cli.err and "1e-3" in cli.err
    assert "<svg" in Path(found["plot"]).read_text("utf-8")
    assert [path.name for path in Path("runs").iterdir()] == ["birds-lr.html"]
    default, suggested = (
        cli.json("fit", "birds.yaml", "train.epochs=3", f"optimizer.lr={rate}")["metrics"]["val_loss"]
        for rate in (1e-3, found["lr"])
    )
    assert suggested < default / 4


@pytest.mark.parametrize(
    ("valley", "ceiling", "suggested"),
    [
        ([0.60, 0.62, 0.61, 0.63], np.inf, 2e-4),
        ([0.60, 0.90, 1.10, 0.63], np.inf, 2e-4),
        ([0.60, 0.90, 1.10, 0.90], np.inf, 2e-4),
        ([0.60, 2.00, 3.00, 4.00], np.inf, 1e-5),
        ([0.60, 0.62, 0.61, 0.63], 1e-4, 1e-4),
    ],
)
def test_the_suggestion_follows_the_start_of_the_valley_and_keeps_clear_of_the_rise(
    valley, ceiling, suggested
):
    losses = np.array([2.4, 2.4, 2.3, 2.2, *valley, 5.0, 9.0])
    assert Curve("any", np.geomspace(1e-8, 10, 10), losses, losses, ceiling).suggestion == suggested


def test_adam_is_never_given_a_rate_that_only_a_short_run_bears(line):
    curve = range_test(parse_experiment(LINE.replace("sgd", "adamw")), 1e-3, 10, 40, lambda done, total: None)
    assert curve.valley_start > 0.1 and curve.suggestion == 0.01


def test_no_rate_is_made_up_where_nothing_is_learnt(cli):
    assert cli.json("find-lr", write_tiny("."), "--min", 1e-12, "--max", 1e-9)["lr"] is None
    assert "did not fall" in cli.err


def test_only_its_own_plot_is_replaced(cli, line):
    for _ in range(2):
        assert "raise --max" in cli("find-lr", line, "--max", 0.1, "--steps", 20, "-o", "plot.html").out
    Path("plot.html").write_text("mine")
    assert "would be lost" in cli("find-lr", line, "-o", "plot.html", status=2).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--min 0", "expected --min above 0"),
        ("--min 1 --max 0.1", "below --max"),
        ("--max nan", "below --max"),
        ("-o plot.png", "an .html file"),
        ("-o no/plot.html", "does not exist"),
        ("optimizer.lr=0", "cannot be 0"),
    ],
)
def test_mistakes(cli, line, words, message):
    assert message in cli("find-lr", line, *words.split(), status=2).err
