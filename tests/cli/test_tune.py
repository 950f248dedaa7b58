import json

import pytest

from cltrain.cli import main
from cltrain.engine import open_device
from cltrain.training import tune as tuning

CONFIG = """
data: {source: {random: {shape: [200], classes: 3, samples: 256}}, batch_size: 128}
model: [dense: $outputs]
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("CLTRAIN_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "tiny.yaml").write_text(CONFIG)
    return str(tmp_path / "tiny.yaml")


@pytest.mark.slow
def test_tune_checks_candidates_and_saves_what_it_reports(config, device_choice, capsys):
    assert main(["tune", config, "--candidates", "2", "--device", device_choice, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["shapes"], result["tried"], result["failed"]) == (2, 4, 0)
    assert result["ms_per_step"] <= result["untuned_ms_per_step"]
    assert len(open_device(device_choice).tuned) == result["changed"]


@pytest.mark.parametrize(("tuned_ms", "kept"), [(1.0, 2), (3.0, 0)])
def test_winners_are_kept_only_if_the_whole_step_gains(config, device_choice, monkeypatch, tuned_ms, kept):
    def second_wins(device, problems, *_):
        return (
            tuning.TuningResult(problem, problem.candidates()[1], 2e-3, 1e-3, 2, 0) for problem in problems
        )

    def benchmark(experiment, device):
        return type("Result", (), {"ms_per_step": tuned_ms if device.tuned else 2.0})

    monkeypatch.setattr(tuning, "tune", second_wins)
    monkeypatch.setattr(tuning, "benchmark", benchmark)
    assert main(["tune", config, "--device", device_choice]) == 0
    assert len(open_device(device_choice).tuned) == kept


def test_numpy_has_nothing_to_tune(config, capsys):
    assert main(["tune", config, "--device", "numpy"]) == 2
    assert "NumPy runs none" in capsys.readouterr().err
