"""The public Python names, and the examples of docs/python.md as they stand there."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cltrain
from cltrain.spec.component import all_components
from tests.tiny import write_tiny

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/python.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_public_names_are_those_of_the_page():
    assert set(cltrain.__all__) == {"fit", "load", *re.findall(r"`cltrain\.([A-Z]\w+)`", PAGE)}
    assert all(callable(getattr(cltrain, name)) for name in cltrain.__all__)
    assert set(cltrain.__all__) <= set(dir(cltrain))


def test_the_first_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "configs", "configs")
    names = {}
    exec(EXAMPLES[0], names)
    assert names["metrics"]["accuracy"] > 0.7
    assert names["outputs"].shape == (2, 10)
    assert (tmp_path / "model.onnx").stat().st_size > 100_000


@pytest.mark.slow
def test_a_type_checker_accepts_the_examples_and_finds_misuse(tmp_path):
    assert (ROOT / "cltrain/py.typed").is_file()
    misuse = "cltrain.Layr\ncltrain.load().evaluate(3)\nSnake().build(1, sin(1))\n"
    (tmp_path / "user.py").write_text("\n".join([*EXAMPLES, misuse]), encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"error: .*\[(.*)\]$", output, re.MULTILINE) == ["attr-defined", "arg-type", "arg-type"]


@pytest.fixture
def forget_new_components():
    before = all_components()
    yield
    for each in set(all_components()) - set(before):
        each.unregister()


@pytest.mark.usefixtures("forget_new_components")
def test_the_other_bases_need_only_what_the_page_says(tmp_path):
    class Halves(cltrain.Initializer):
        def __call__(self, shape, generator):
            return np.full(shape, 0.5)

    class Summed(cltrain.Loss):
        def build(self, batch):
            return batch.average(batch.output)

    class Squared(cltrain.Metric):
        def build(self, batch):
            return batch.average(batch.output**2)

    class Signed(cltrain.Optimizer):
        def update(self, weight, gradient, slots, k):
            return weight - k["lr"] * gradient / abs(gradient), {}

    class Shrinking(cltrain.Scheduler):
        offset: float = 1.0

        def curve(self, peak, step, hyper):
            return peak / (step + hyper["offset"])

    overrides = {
        "model": [{"dense": {"units": 3, "bias_initializer": "halves"}}],
        "loss": "summed",
        "metrics": "squared",
        "optimizer": {"signed": {"lr": 0.1, "groups": {"*/kernel": {"lr": 0}}}},
        "scheduler": {"shrinking": 2},
        "train.epochs": 1,
    }
    run = cltrain.fit(write_tiny(tmp_path), overrides, out=tmp_path / "run")
    bias = 0.5 - sum(0.1 / (step + 2) for step in range(5))
    np.testing.assert_allclose(cltrain.load(run, device="numpy").predict(np.zeros((1, 6))), bias, rtol=1e-6)
    assert run.metrics["val_squared"] > 0
