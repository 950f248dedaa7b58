"""What the first release stored must predict, evaluate, export and resume alike in every later version."""

import json
import shutil
import sqlite3
import tarfile
import zlib
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest

import cltrain
from cltrain.cli import main
from tests.checkpoint.format_1 import usage

FOLDER = Path(__file__).parent / "format_1"
LEAKED = "table_repeated_rows"
RUNS, FILES = [name for name in usage.CASES["runs"] if name != LEAKED], list(usage.CASES["files"])


def images():
    return (np.arange(2 * 28 * 28) ** 2 % 251).astype("uint8").reshape(2, 28, 28, 1)


def expected(key):
    return json.loads((FOLDER / "expected.json").read_text())[key]


@pytest.fixture
def run(tmp_path):
    shutil.copyfile(FOLDER / "last.h5", tmp_path / "last.h5")
    return tmp_path


def test_it_predicts(run):
    with h5py.File(run / "last.h5") as file:
        assert (file.attrs["format_version"], file["training/state/step"][()]) == (1, 15)
    outputs = cltrain.load(run / "last.h5", device="numpy").predict(images())
    np.testing.assert_allclose(outputs, expected("outputs"), atol=1e-4)


def test_it_resumes(run, caplog):
    caplog.set_level("INFO", "cltrain")
    result = cltrain.fit(FOLDER / "config.yaml", out=run, resume=True)
    assert "after step 15" in caplog.text
    assert (result.steps, result.epochs) == (20, 2)
    assert result.metrics == pytest.approx(expected("metrics"), abs=4e-3)


@pytest.mark.parametrize("command", ["eval", "fit"])
def test_a_newer_format_is_refused_with_advice(run, capsys, command):
    with h5py.File(run / "last.h5", "r+") as file:
        file.attrs["format_version"] = 1000
    resuming = [str(FOLDER / "config.yaml"), "--resume", "--out"] if command == "fit" else []
    assert main([command, *resuming, str(run)]) == 2
    assert "Upgrade cltrain" in capsys.readouterr().err


def relocate(path, folder):
    """Makes the absolute paths in a file of the release lead to `folder`, and changes nothing else."""
    old, new = usage.WRITTEN_IN, folder.as_posix()
    if path.suffix == ".yaml":
        path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    elif path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database, database:
            for table in ("study_user_attributes", "trial_user_attributes"):
                database.execute(f"UPDATE {table} SET value_json = replace(value_json, ?, ?)", (old, new))
    elif path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            assert file.attrs["format_version"] == 1
            text = file.pop("config").asstr("utf-8")[()].replace(old, new).encode()
            file["config"] = np.array(text, h5py.string_dtype("utf-8", len(text)))
            file["config"].attrs["crc32"] = zlib.crc32(text)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(usage.ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    for path in list(folder.rglob("*")):
        relocate(path, folder)
    return folder


@pytest.fixture
def recorded(unpacked, monkeypatch):
    """Works in the archive's folder, and gives what the release did with a case."""
    monkeypatch.chdir(unpacked)
    monkeypatch.setenv("CLTRAIN_CACHE_DIR", str(unpacked / "cache"))
    return lambda name: json.loads(Path(f"expected/{name}.json").read_text())


def assert_close(found, wanted, where="the result"):
    """But for another CPU's rounding. A later version may add keys."""
    if isinstance(wanted, dict):
        assert found.keys() >= wanted.keys(), where
        for key, value in wanted.items():
            assert_close(found[key], value, f"{where}[{key!r}]")
    elif isinstance(wanted, list) and (numbers := np.array(wanted)).dtype.kind == "f":
        assert np.shape(found) == numbers.shape, where
        np.testing.assert_allclose(found, numbers, 0, 1e-4 * np.abs(numbers).max() + 1e-5, err_msg=where)
    elif isinstance(wanted, list):
        assert len(found) == len(wanted), where
        for index, value in enumerate(wanted):
            assert_close(found[index], value, f"{where}[{index}]")
    elif isinstance(wanted, float):
        assert found == pytest.approx(wanted, rel=1e-4, abs=2e-5), where
    else:
        assert found == wanted, where


def slow_unless_among(*quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in RUNS]


ONE_OF_EACH_KIND = slow_unless_among("onnx_layer", "image_masks", "table", "text_transformer")


@pytest.mark.parametrize("name", RUNS + FILES)
def test_a_model_predicts_evaluates_and_exports_as_it_did(name, recorded, tmp_path):
    case = recorded(name)
    assert_close(usage.use(name if name in FILES else f"runs/{name}", case, tmp_path), case["use"])


def assert_resumes(config, run, wanted, capsys):
    assert_close(usage.resume(config, run, run.parent), wanted)
    said = capsys.readouterr().err
    assert "after step 5" in said  # A fresh start would reach the same numbers.
    assert "tries again" not in said and (run / "report.html").exists()


def test_a_run_whose_split_leaked_opens_but_says_why_it_cannot_go_on(recorded, tmp_path, capsys):
    run = shutil.copytree(f"runs/{LEAKED}", tmp_path / "run")
    before = (run / "last.h5").read_bytes()
    assert main(["fit", f"{LEAKED}.yaml", "train.max_steps=null", "--resume", "--out", str(run)]) == 2
    assert (
        "copies of training samples" in capsys.readouterr().err and (run / "last.h5").read_bytes() == before
    )
    for command in (["predict", str(run), "new_sales.csv"], ["export", str(run)], ["report", str(run)]):
        assert main(command) == 0


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_as_it_did(name, recorded, tmp_path, capsys):
    run = shutil.copytree(f"runs/{name}", tmp_path / "run")
    assert_resumes(f"{name}.yaml", run, recorded(name)["resume"], capsys)


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_a_run_resumes_from_its_own_config(name, recorded, tmp_path, capsys):
    run = shutil.copytree(f"runs/{name}", tmp_path / "run")
    assert_resumes(run / "config.yaml", run, recorded(name)["resume"], capsys)


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_a_run_has_a_report(name, recorded, tmp_path, capsys):
    usage.command("report", f"runs/{name}", "-o", tmp_path / "report.html", *usage.ON_NUMPY)
    assert "<svg" in (tmp_path / "report.html").read_text("utf-8")
    assert "shows no samples" not in capsys.readouterr().err


def test_a_sweep_goes_on(recorded, tmp_path):
    folder = shutil.copytree("runs/sweep", tmp_path / "sweep")
    finished = {path: path.read_bytes() for path in folder.glob("trial-1/*.h5")}
    assert_close(usage.sweep(folder), recorded("sweep"))
    assert finished and all(path.read_bytes() == content for path, content in finished.items())
