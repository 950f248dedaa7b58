import pytest

from cltrain.cli import main
from cltrain.data.images.decode import read_header
from tests.oversized import CASES, DATA, MODEL, config, png_of


@pytest.mark.parametrize("name", CASES)
def test_past_a_limit_comes_a_short_refusal(cli, capsys, name):
    write, message = CASES[name]
    assert main(write()) == 2
    told = capsys.readouterr().err
    assert message in told
    assert len(told) < 30_000


def test_a_model_of_a_thousand_layers_is_far_within_them(cli):
    layer = "  - dense: {units: 4, activation: relu, use_bias: true}\n"
    assert "dense_1001" in cli(*config(f"{DATA}model:\n{layer * 1000}  - dense: $outputs\n")).out


def test_a_run_whose_checkpoint_would_be_past_them_does_not_start(cli, monkeypatch):
    monkeypatch.setattr("cltrain.spec.reader.MOST_VALUES", 20)
    config(DATA + MODEL)
    assert "defaults written out: the config has over 20" in cli("fit", "a.yaml", status=2).err


def test_a_photo_of_200_megapixels_is_within_them(tmp_path):
    (tmp_path / "a.png").write_bytes(png_of(14_200))
    assert read_header(str(tmp_path / "a.png")).width == 14_200
