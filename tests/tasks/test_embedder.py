"""configs/embedder.yaml, as its opening lines say to use it."""

import json
from pathlib import Path

import numpy as np
import pytest

from cltrain.cli import main
from cltrain.data.sources.mnist import FashionMnistSample
from cltrain.errors import InputError
from cltrain.experiment.config import load_experiment
from cltrain.training.checking import check_config
from tests.tiny import fit, prepare_step

CONFIG = Path(__file__).parents[2] / "configs" / "embedder.yaml"


@pytest.mark.slow
def test_recall_rises_and_the_gallery_finds_an_image_itself(device_choice, tmp_path, capsys):
    experiment = load_experiment(CONFIG, [f"device={device_choice}", "train.epochs=1"])
    before = prepare_step(experiment).compile_validation()()
    after = fit(experiment, tmp_path / "run").metrics
    assert after["val_recall_at_1"] > before["recall_at_1"] + 0.05
    assert after["val_loss"] < before["loss"] / 2

    images = FashionMnistSample().load(0)[1]["test"].inputs
    np.save(new := tmp_path / "new.npy", images[7])
    np.save(known := tmp_path / "known.npy", images[:9])
    words = ["predict", tmp_path / "run", new, "--gallery", known, "--top", 3, "--device", "numpy", "--json"]
    assert main(list(map(str, words))) == 0
    first, second, third = json.loads(capsys.readouterr().out)["predictions"]
    assert (first["rank"], first["neighbour"]) == (1, f"{known}[7]")
    assert first["distance"] < 1e-4 < second["distance"] <= third["distance"]


@pytest.mark.parametrize(
    ("right", "wrong", "blamed"),
    [
        ("  - dense: 32\n", "  - max_pool: 3\n  - dense: 32\n", "  - max_pool: 3"),
        ("  - flatten\n", "", "  - l2_normalize"),
    ],
)
def test_a_misplaced_layer_gets_an_error_at_its_own_line(tmp_path, right, wrong, blamed):
    text = CONFIG.read_text().replace(right, wrong)
    (tmp_path / "embedder.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"embedder.yaml:{text.splitlines().index(blamed) + 1}: model"):
        check_config(tmp_path / "embedder.yaml")
