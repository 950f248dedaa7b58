"""What is promised for good. Add to these lists; taking away or renaming breaks users' scripts."""

import inspect
from dataclasses import fields

import pytest
import typer

import cltrain
from cltrain.cli.app import app
from cltrain.inference.model import Model
from cltrain.training.listener import FitResult

COMMANDS = {
    "cltrain": "--version --debug",
    "init": "DATA --target --output -o --set --task --horizon --json --debug",
    "examples": "NAME --output -o --json --debug",
    "fit": "CONFIG OVERRIDES --out --resume --devices --device --json --debug",
    "eval": "MODEL --split --data --tta --amp --as-is --device --json --debug",
    "explain": "MODEL --split --data --device --json --debug",
    "report": "RUNS --output -o --split --data --device --json --debug",
    "generate": "MODEL PROMPT --max-tokens --temperature --top-p --seed --chat --device --json --debug",
    "export": "MODEL --format --output -o --raw-images --json --debug",
    "predict": "MODEL INPUTS --output -o --keep --probabilities --threshold --gallery --top --skip-broken "
    "--overlay --tta --amp --as-is --device --json --debug",
    "serve": "MODEL --host --port --allow-host --amp --as-is --device --json --debug",
    "check": "CONFIG OVERRIDES --json --debug",
    "sweep": "CONFIG OVERRIDES --out --storage --device --json --debug",
    "find-lr": "CONFIG OVERRIDES --min --max --steps --output -o --device --json --debug",
    "bench": "CONFIG OVERRIDES --predict --profile --sources --devices --device --json --debug",
    "tune": "CONFIG OVERRIDES --candidates --timeout --device --json --debug",
    "devices": "--test --report --device --json --debug",
    "cache": "--clear --json --debug",
    "schema": "--json --debug",
}
PACKAGE = """
Baseline Batch DataDescription Feature Fitted Histogram Initializer Layer Loss Metric Optimizer Plot Scheduler
Scope Section Series Source Split Table Target Task Transform Writer fit load
"""
ENGINE = """
Device Program State Tensor argmax avg_pool batch_norm clip concat constant conv2d conv2d_transpose cos equal
erf exp floor full gather grad iota is_finite jit log log1p log_softmax max_pool maximum minimum moments
normal one_hot open_device pad relu resize scatter_add sigmoid sin softmax sqrt standardize stop_gradient
tanh uniform where
"""


def test_commands_and_flags():
    group = typer.main.get_command(app)
    found = {
        name: " ".join(
            word if word.startswith("-") else word.upper()
            for parameter in command.params
            for word in (*parameter.opts, *parameter.secondary_opts)
        )
        for name, command in {"cltrain": group, **group.commands}.items()
    }
    assert found == COMMANDS


@pytest.mark.parametrize(
    ("module", "names"), [(cltrain, PACKAGE), (cltrain.engine, ENGINE)], ids=["top", "engine"]
)
def test_names(module, names):
    assert sorted(module.__all__) == names.split()
    assert all(callable(getattr(module, name)) for name in module.__all__)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (cltrain.fit, "(config, overrides=None, *, out=None, resume=False)"),
        (cltrain.load, "(model=None, *, device='auto')"),
        (Model.predict, "(self, inputs)"),
        (Model.evaluate, "(self, split=None)"),
        (Model.export, "(self, path=None, format=None)"),
    ],
)
def test_signatures(function, expected):
    parameters = inspect.signature(function).parameters.values()
    assert str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters])) == expected


def test_the_result_of_fit():
    assert {"run", "device", "epochs", "steps", "seconds", "metrics"} <= {f.name for f in fields(FitResult)}
