"""Each test runs the command in a new process, since a plug-in is loaded once and for good."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import onnxruntime
import pytest

from tests.tiny import write_tiny

ROOT = Path(__file__).parents[2]


def command(folder, *arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(folder / "site")])}
    return subprocess.run(
        [sys.executable, "-m", "cltrain", *arguments],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
def test_the_example_of_the_docs_installs_trains_and_exports(tmp_path):
    (package := tmp_path / "package").mkdir()
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", page, re.DOTALL):
        (package / name).write_text(text, encoding="utf-8")
    install = [
        "install",
        "--quiet",
        "--no-index",
        "--no-build-isolation",
        "--target",
        tmp_path / "site",
        package,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)

    model = "model=[dense: {units: 8, use_bias: false}, snake: 2, dense: 3]"
    trained = command(tmp_path, "fit", write_tiny(tmp_path), model, "train.epochs=20", "--json")
    assert trained.returncode == 0, trained.stderr
    assert "warning" not in trained.stderr
    assert json.loads(trained.stdout)["metrics"]["loss"] < 1
    assert command(tmp_path, "export", "-o", "snake.onnx").returncode == 0
    with h5py.File(tmp_path / "runs/tiny-1/best.h5") as file:
        first, second, bias = (
            file[f"weights/dense_{name}"][()] for name in ("1/kernel", "2/kernel", "2/bias")
        )
    x = np.random.default_rng(0).normal(size=(7, 6)).astype("f4")
    (found,) = onnxruntime.InferenceSession(tmp_path / "snake.onnx").run(["output"], {"input": x})
    np.testing.assert_allclose(found, (x @ first + np.sin(2 * x @ first) ** 2 / 2) @ second + bias, atol=1e-5)
    assert "model.layer.snake" in json.loads(command(tmp_path, "schema").stdout)["definitions"]


GOOD = "import cltrain\nclass Good(cltrain.Layer):\n    def build(self, scope, x):\n        return x\n"
BROKEN = {
    "needs_more": (GOOD.replace("Good", "Half") + "import absent\n", r"needs_more.py:5: .*named 'absent'"),
    "bad_syntax": ("def (\n", r"SyntaxError: .*bad_syntax.py, line 1"),
    "leaves": ("raise SystemExit(3)\n", "SystemExit"),
    "clashes": (GOOD.replace("Good", "Dense"), "the layer 'dense' is already defined"),
    "unfinished": (GOOD.replace("Good", "Lazy").replace("build", "call"), "'lazy' lacks the method 'build'"),
    "empty": ("", "defines no component"),
    "missing": (None, "No module named 'missing'"),
}


@pytest.fixture
def with_broken_plugins(tmp_path):
    for name, (text, _) in {**BROKEN, "working": (GOOD, None)}.items():
        (info := tmp_path / "site" / f"{name}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[cltrain.plugins]\n{name} = {name}\n")
        if text is not None:
            (tmp_path / "site" / f"{name}.py").write_text(text)
    return tmp_path


def test_a_broken_plugin_is_named_and_stops_no_other_config(with_broken_plugins):
    result = command(with_broken_plugins, "check", write_tiny(with_broken_plugins), "model.2=good")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("warning:") == len(BROKEN)
    for name, (_, fault) in BROKEN.items():
        assert re.search(
            f"of the package {name} is left out.*{fault}.*\n.*pip uninstall {name}", result.stderr
        )


def test_a_config_that_needs_a_broken_plugin_is_told_so(with_broken_plugins):
    result = command(with_broken_plugins, "check", write_tiny(with_broken_plugins), "model.2=half")
    assert result.returncode == 2
    assert re.search("unknown layer 'half'.*failed to load: .*needs_more", result.stderr)
    assert "Traceback" not in result.stderr
