"""fit, eval, predict and bench, as a user types them."""

import csv
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cltrain
from cltrain.checkpoint.format import read_checkpoint
from cltrain.cli import main
from cltrain.data.sources import Random
from cltrain.engine.backend import KernelTime
from cltrain.engine.reference.device import NumpyDevice, NumpyProgram
from cltrain.training import bench
from tests.tiny import write_tiny


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(cltrain.__file__).parents[1]))
    monkeypatch.setattr(bench, "ROUND_SECONDS", 0.005)
    write_tiny(tmp_path)
    np.save("x.npy", np.random.default_rng(0).normal(size=(20, 6)))


@pytest.fixture
def run(capsys):
    def command(line, status=0):
        capsys.readouterr()
        assert main(line.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return command


def test_fit_then_eval(run):
    printed = run("fit tiny.yaml train.epochs=2 --json data.batch_size=8")
    fitted = json.loads(printed.out)
    assert {"run", "device", "epochs", "steps", "seconds", "metrics"} <= set(fitted)
    assert (Path(fitted["run"]), fitted["epochs"], fitted["steps"]) == (Path("runs/tiny-1"), 2, 20)
    assert "epoch 2/2" in printed.err
    printed = run("eval --json --device numpy")
    assert "tiny-1" in printed.err
    evaluated = json.loads(printed.out)
    assert Path(evaluated["checkpoint"]) == Path("runs/tiny-1/best.h5")
    assert (evaluated["split"], evaluated["samples"]) == ("validation", 20)
    assert list(evaluated["metrics"]) == ["loss", "accuracy"]


def test_off_a_terminal_progress_is_plain_lines(run):
    out = run("fit tiny.yaml --out [red]:smile:").out
    assert "[red]:smile:" in out
    assert not {"\x1b", "\r"} & set(out)
    epochs = [line for line in out.splitlines() if line.startswith("epoch")]
    assert len(epochs) == 3
    assert all(word in line for line in epochs for word in ("val_loss", "samples/s", "left"))


def test_on_a_terminal_progress_is_a_bar(run, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    out = run("fit tiny.yaml").out
    assert all(part in out for part in ("━", "samples/s", "left", "epoch 3/3  loss"))
    assert "\x1b[?25h" in out, "the cursor stays hidden"


def test_predict(run):
    run("fit tiny.yaml --out run")
    np.save("one.npy", np.load("x.npy")[4])
    predict = "predict run x.npy one.npy --device numpy"
    assert json.loads(run(f"{predict} -o y.npy --json").out)["samples"] == 21
    outputs = np.load("y.npy")
    np.testing.assert_array_equal(outputs[:20], cltrain.load("run", device="numpy").predict(np.load("x.npy")))
    run(f"{predict} -o y.csv")
    assert Path("y.csv").read_text() == run(predict).out
    header, *rows = csv.reader(Path("y.csv").read_text().splitlines())
    names, classes, shares = zip(*rows, strict=True)
    assert header == ["input", "prediction", "probability"]
    assert names[-2:] == ("x.npy[19]", "one.npy[0]")
    assert list(map(int, classes)) == outputs.argmax(1).tolist()
    np.testing.assert_allclose(np.float32(shares), np.exp(outputs).max(1) / np.exp(outputs).sum(1), atol=1e-6)
    assert json.loads(run(f"{predict} --json").out)["predictions"][20]["prediction"] == classes[4]


def test_labels_stay_text_in_a_spreadsheet(run, monkeypatch):
    original = Random.load

    def load(self, seed):
        description, splits = original(self, seed)
        return description.model_copy(update={"classes": ("=1+1", "-1", "[red],x")}), splits

    monkeypatch.setattr(Random, "load", load)
    run("fit tiny.yaml --out run")
    rows = csv.DictReader(run("predict run x.npy --device numpy").out.splitlines())
    assert {row["prediction"] for row in rows} == {"'=1+1", "-1", "[red],x"}


def test_bench(run, tmp_path):
    report = json.loads(run("bench tiny.yaml amp=bf16 --json").out)
    assert list(report) == [
        *("device", "amp", "batch_size", "ms_per_step"),
        *("launches_per_step", "compile_seconds", "device_bytes", "ranks"),
    ]
    assert (report["device"], report["amp"], report["batch_size"]) == ("NumPy", "bf16", 16)
    assert not (tmp_path / "runs").exists()


def test_a_profile_s_shares_and_rates(run, monkeypatch):
    kernels = [
        KernelTime("matmul", ("model[0] dense", "[loss]"), seconds=3e-3, flops=6 * 10**9, bytes_moved=10**6),
        KernelTime("map", ("update",), seconds=1e-3, flops=0, bytes_moved=5 * 10**6),
    ]
    monkeypatch.setattr(NumpyDevice, "kind", "cpu")
    monkeypatch.setattr(NumpyProgram, "profile", lambda self: kernels)
    printed = run("bench tiny.yaml --profile --json")
    rows = [(r["ms"], r["share"], r["tflops"], r["gb_per_s"]) for r in json.loads(printed.out)["profile"]]
    assert rows == [pytest.approx((3, 0.75, 2, 1 / 3)), pytest.approx((1, 0.25, None, 5))]
    assert "matmul 3.0000 75.0% 2.000 0.3 model[0] dense, [loss]" in " ".join(printed.err.split())


@pytest.mark.slow
def test_bench_times_prediction_without_the_backward_pass(run, device_choice, monkeypatch):
    monkeypatch.setenv("CLTRAIN_PORTABLE", "1")  # So that each kernel has a launch.
    command = f"bench tiny.yaml amp=off --device {device_choice} --profile --json"
    training, prediction = (json.loads(run(command + flag).out) for flag in ("", " --predict"))
    assert prediction["batch_size"] == training["batch_size"]
    assert prediction["device_bytes"] < training["device_bytes"]
    assert len(prediction["profile"]) == prediction["launches_per_step"] > 0
    assert "update" in {origin for row in training["profile"] for origin in row["origins"]}
    assert "update" not in {origin for row in prediction["profile"] for origin in row["origins"]}


def test_prediction_is_in_16_bits_only_on_request(run, monkeypatch):
    monkeypatch.setattr(NumpyDevice, "fastest_amp", lambda self: "bf16")
    run("fit tiny.yaml train.epochs=1 amp=bf16 --out run")

    def outputs(flags):
        run(f"predict run x.npy -o y.npy --device numpy {flags}")
        return np.load("y.npy")

    exact, bf16, fp16 = outputs(""), outputs("--amp bf16"), outputs("--amp fp16")
    assert (exact == outputs("--amp off")).all()
    assert (bf16 == outputs("--amp auto")).all()
    assert 0 < abs(fp16 - exact).max() < abs(bf16 - exact).max() < 0.05
    assert json.loads(run("bench tiny.yaml amp=auto --predict --json").out)["amp"] == "bf16"
    np.save("x.npy", np.full((2, 6), 1e7))
    assert "Use --amp bf16" in run("predict run x.npy --device numpy --amp fp16", status=1).err


def test_bench_profiles_and_writes_each_kernel(run, device, device_choice, monkeypatch):
    if device.kind == "numpy":
        pytest.skip("NumPy has no kernels")
    monkeypatch.setenv("CLTRAIN_PORTABLE", "1")  # So small a step may else be chained into one launch.
    printed = run(f"bench tiny.yaml amp=off --device {device_choice} --profile --sources kernels --json")
    report = json.loads(printed.out)
    profile = report["profile"]
    assert len(profile) == len(list(Path("kernels").glob("*.cl"))) == report["launches_per_step"]
    assert sum(row["share"] for row in profile) == pytest.approx(1)
    assert any(row["tflops"] and "model[0] dense" in row["origins"] for row in profile)
    assert "TFLOP/s" in printed.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.yaml", "absent.yaml"),
        ("fit tiny.yaml train.epoks=2", "Did you mean 'epochs'"),
        ("fit tiny.yaml --epochs 2", "Write: train.epochs=2"),
        ("fit tiny.yaml --devices 0,,1", "such as 0,1"),
        ("fit tiny.yaml --device no-such-device", "no-such-device"),
        ("eval", "no trained run"),
        ("eval tiny.yaml", "found a config"),
        ("eval x.npy", "not an HDF5 file"),
        ("eval .", "neither best.h5 nor last.h5"),
        ("eval --data x.npy --split test", "Keep one"),
        ("predict run x.npy -o x.npy", "also an input"),
        ("predict run x.npy -o y.txt", "expected a .csv, .xlsx or .parquet file"),
        ("predict run x.npy -o absent/y.npy", "does not exist"),
        ("bench tiny.yaml --profile", "NumPy runs none"),
    ],
)
def test_a_mistake_gives_status_2(run, line, message):
    printed = run(f"{line} --json", status=2)
    assert message in printed.err
    assert (printed.out, "Traceback" in printed.err) == ("", False)


def test_a_failure_gives_status_1(run):
    assert "lower optimizer.lr" in run("fit tiny.yaml optimizer.lr=1e30", status=1).err


def test_only_debug_shows_a_traceback(run, monkeypatch):
    monkeypatch.setattr("cltrain.training.fit.plan_run", lambda *_: 1 / 0)
    assert "Traceback" not in run("fit tiny.yaml", status=1).err
    assert "Traceback" in run("fit tiny.yaml --debug", status=1).err


def start_fit(*arguments):
    command = [sys.executable, "-m", "cltrain", "fit", "tiny.yaml", "--out", "run", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupt_saves_the_run(number, status):
    with start_fit("train.epochs=2000") as process:
        next(line for line in process.stdout if line.startswith("epoch"))
        process.send_signal(number)
        rest = process.stdout.read()
    assert process.returncode == status
    steps = int(read_checkpoint(Path("run/last.h5")).training.arrays["step"])
    assert f"Interrupted after {steps:,} steps" in rest
    assert rest.endswith("To go on: cltrain fit tiny.yaml --out run --resume\n")


def test_a_closed_pipe_does_not_cost_the_run():
    with start_fit() as process:
        process.stdout.close()
    assert read_checkpoint(Path("run/last.h5")).training.arrays["step"] == 15
    assert process.returncode == 0


def test_help_imports_nothing_heavy():
    script = "import sys, cltrain.cli; cltrain.cli.main(['--help']); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "typer" in imported
    assert not {"numpy", "pydantic", "h5py", "onnx", "pyopencl"} & set(imported)
