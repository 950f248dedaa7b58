import importlib.metadata
import re
import shlex

import pytest

import cltrain
from cltrain.experiment.config import parse_experiment
from tests.tiny import CONFIG


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--epochs 3", "train.epochs=3"),
        ("--max-epochs=3", "train.epochs=3"),
        ("--batch-size 8 --seed 1", "data.batch_size=8 seed=1"),
        ("--learning_rate 1e-3 --weight-decay 0", "optimizer.lr=1e-3 optimizer.weight_decay=0"),
        ("--train.clip-norm 1", "train.clip_norm=1"),
        ("--optimizer sgd --momentum 0.9", "optimizer=sgd optimizer.momentum=0.9"),
        ("--warmup-epochs 1", "scheduler.warmup_epochs=1"),
        ("--dataset fashion_mnist", "data.source=fashion_mnist"),
        ("--no-shuffle --ema seed=1", "data.shuffle=false train.ema=true"),
    ],
)
@pytest.mark.parametrize("command", ["fit", "check"])
def test_a_flag_that_is_a_config_key_leads_to_its_override(cli, command, typed, meant):
    advised = re.findall("Write: (.*)", cli(command, "any.yaml", *shlex.split(typed), status=2).err)
    assert advised == meant.split()
    parse_experiment(CONFIG, overrides=advised)


def test_other_unknown_flags_are_typers_to_explain(cli):
    assert "--resume" in cli("fit", "any.yaml", "--resum", status=2).err


@pytest.mark.parametrize("usage", ["fit CONFIG [KEY=VALUE]...", "eval [MODEL]", "predict MODEL INPUT..."])
def test_the_usage_line(cli, usage):
    assert f"Usage: cltrain {usage} [OPTIONS]" in cli(usage.split()[0], "--help").out


def test_the_version_needs_no_installation(cli, monkeypatch):
    monkeypatch.setattr(importlib.metadata.Distribution, "discover", lambda **_: iter(()))
    assert cli("--version").out == f"cltrain {cltrain.__version__}\n"
