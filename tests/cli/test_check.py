import json
import subprocess
import sys
from pathlib import Path

import pytest

from cltrain.cli import main

ROOT = Path(__file__).parents[2]
CNN = ROOT / "configs/cnn.yaml"


@pytest.mark.parametrize(("name", "weights"), [("mlp", 535_818), ("cnn", 421_738), ("resnet18", 11_173_962)])
def test_bench_models_have_pytorchs_weight_counts(name, weights, capsys):
    assert main(["check", str(ROOT / f"configs/bench/{name}.yaml"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["trainable_parameters"] == weights


def test_it_shows_layers_and_data_without_heavy_imports():
    program = (
        "import sys; from cltrain.cli import main; status = main(sys.argv[1:]);"
        "sys.exit(status or 'onnx' in sys.modules or 'pyopencl' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "check", CNN], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "conv2d_2 conv2d (14, 14, 64) 18,432" in " ".join(done.stdout.split())
    assert "5,400 train, 600 validation, 1,000 test" in done.stdout


def test_a_typo_names_file_line_and_fix(tmp_path, capsys):
    path = tmp_path / "cnn.yaml"
    path.write_text(CNN.read_text().replace("filters", "filtres", 1))
    assert main(["check", str(path)]) == 2
    expected = f"{path}:8: model[0] conv2d: unknown option 'filtres'. Did you mean 'filters'?\n"
    assert capsys.readouterr().err == expected


def test_mistakes_in_options_and_in_shapes_come_together(capsys):
    assert main(["check", str(CNN), "model.3=flatten", "train.epoch=1", "model.9.unit=1"]) == 2
    errors = capsys.readouterr().err
    assert "cnn.yaml:12: model[4] conv2d: expected input" in errors
    assert (errors.count("Did you mean 'epochs'"), errors.count("Did you mean 'units'")) == (1, 1)


def test_warnings_are_shown(capsys):
    assert main(["check", str(CNN), "model.1.momentum=0.1"]) == 0
    assert "cnn.yaml:9: model[1] batch_norm: momentum" in capsys.readouterr().err
