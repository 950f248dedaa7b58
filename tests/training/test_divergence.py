import numpy as np
import pytest

from cltrain.checkpoint.format import read_checkpoint
from cltrain.cli import main
from cltrain.errors import RunError
from cltrain.experiment.config import parse_experiment
from cltrain.training.listener import Listener
from tests.tiny import fit, tiny
from tests.training.runs import fit_meddling

CONFIG = """\
device: numpy
data: {source: {arrays: data.npz}, batch_size: 4, validation: 0, shuffle: false}
model:
  - dense: {units: 4, kernel_initializer: ones, name: calm}
  - dense: {units: 4, kernel_initializer: ones, name: wild}
  - dense: $outputs
"""
IN_WILD = r"are in the output of wild \(model\[1\] dense, a\.yaml:5\)"


@pytest.fixture(autouse=True)
def one_huge_sample(tmp_path, monkeypatch):
    """In the sixth batch of eight. It survives the first layer, and overflows in the second."""
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(32, 2)).astype("f4")
    x[21] = 1e38
    np.savez("data.npz", x=x, y=np.arange(32) % 2)


def failure(*overrides, **options):
    with pytest.raises(RunError) as caught:
        fit(parse_experiment(CONFIG, "a.yaml", overrides), **options)
    return caught


@pytest.mark.parametrize("stream", ["false", "true"])
@pytest.mark.parametrize(("accumulate", "step"), [(1, 6), (2, 3)])
def test_debug_names_the_first_layer_though_later_batches_are_sound(monkeypatch, accumulate, step, stream):
    monkeypatch.setattr("cltrain.data.feeding.feed.WINDOW_BYTES", 1)
    caught = failure(f"train.accumulate={accumulate}", f"data.stream={stream}", debug=True)
    caught.match(rf"(?s)at step {step}\..*{IN_WILD}")


def test_the_layer_is_found_on_the_device(device_choice):
    failure(f"device={device_choice}", "amp=off", debug=True).match(IN_WILD)


def test_fp16_overflows_a_layer_sooner():
    failure("amp=fp16", "data.batch_size=32", debug=True).match("(?s)of calm .*amp=bf16")


def test_the_first_step_is_not_blamed_on_the_learning_rate():
    caught = failure("data.batch_size=32")
    caught.match(r"(?s)at step 1\..*'normalize'.*--debug")
    assert "optimizer.lr" not in str(caught.value)


def test_a_huge_target_is_named_as_the_cause():
    np.savez(
        "data.npz", x=np.arange(32.0)[:, None], y=np.where(np.arange(32) == 5, 3e38, 0.5 + np.arange(32))
    )
    failure("data.task=regression").match(r"targets reach from 0.5 to 3e\+38")


def test_a_spoiled_weight_is_named_and_the_checkpoint_kept(tmp_path):
    class Spoil(Listener):
        def epoch_done(self, run):
            self.training.step.state["weights/batch_norm_1/gamma"] = np.full(8, np.nan, "f4")

    with pytest.raises(RunError, match=r"(?s)at step 6\..*batch_norm_1/gamma.*tiny\.yaml:10.*best\.h5"):
        fit_meddling(tiny(), tmp_path / "run", Spoil(), debug=True)
    kept = read_checkpoint(tmp_path / "run" / "best.h5")
    assert all(np.isfinite(weight).all() for weight in kept.weights.values())


@pytest.mark.parametrize("flags", [[], ["--debug"]])
def test_the_command_line(tmp_path, capsys, flags):
    (tmp_path / "a.yaml").write_text(CONFIG)
    assert main(["fit", "a.yaml", *flags]) == 1
    told = capsys.readouterr().err
    assert "at step 6" in told
    assert ("the output of wild" in told) == bool(flags)


def test_a_driver_error_in_mid_run_is_a_plain_message(tmp_path, capsys, monkeypatch, device_choice):
    import pyopencl as cl

    def fail(*_, **__):
        raise cl.RuntimeError("clEnqueueReadBuffer failed: OUT_OF_RESOURCES")

    monkeypatch.setattr(
        "cltrain.cli.progress.Lines.started", lambda *_: monkeypatch.setattr(cl, "enqueue_copy", fail)
    )
    (tmp_path / "a.yaml").write_text(CONFIG)
    assert main(["fit", "a.yaml", "amp=off", "--device", device_choice]) == 1
    told = capsys.readouterr().err
    assert "the OpenCL driver of" in told
    assert "OUT_OF_RESOURCES" in told
    assert "Traceback" not in told
