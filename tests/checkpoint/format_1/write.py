"""Writes release.tar.xz: the cases as commit bed69e0 stores them, and what that commit then does with them.

    python tests/checkpoint/format_1/write.py CHECKOUT_OF_BED69E0

Run it only to add a case. The files stand for those that users have, so no later version may write them.
"""

import csv
import json
import os
import shutil
import signal
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

RELEASE = Path(sys.argv[1]).resolve()
sys.path.insert(1, str(RELEASE))

import data  # noqa: E402
import h5py  # noqa: E402
import numpy as np  # noqa: E402
import usage  # noqa: E402
import yaml  # noqa: E402
from usage import CASES, command  # noqa: E402

import cltrain  # noqa: E402

STOP = 5


def write_config(name, entry):
    config = CASES["defaults"] | {key: value for key, value in entry.items() if key != "inputs"}
    for section in ("data", "train"):
        config[section] = CASES["defaults"][section] | entry.get(section, {})
    Path(f"{name}.yaml").write_text(yaml.safe_dump(config, sort_keys=False), "utf-8")


def table_case(inputs, columns):
    with Path(inputs).open(newline="", encoding="utf-8") as file:
        bare = {"fieldnames": [each.name for each in columns], "delimiter": ";"} if "bare" in inputs else {}
        rows = list(csv.DictReader(file, **bare))
    samples, feed = {}, {}
    for column in columns:
        cells = [row[column.name] for row in rows]
        samples[column.name] = feed[column.name] = cells
        if type(column).__name__ == "NumberColumn":
            feed[column.name] = [float(cell.replace(",", ".") or "nan") for cell in cells]
            samples[column.name] = [None if np.isnan(value) else value for value in feed[column.name]]
        elif type(column).__name__ == "DateColumn":
            feed[column.name] = [np.datetime64(cell, "s").astype(float) if cell else np.nan for cell in cells]
    return {"inputs": inputs, "samples": samples, "feed": feed}


def run_case(name, inputs):
    """The new samples that a run's model is given."""
    description = cltrain.load(f"runs/{name}", device="numpy").checkpoint.description
    if description.table:
        return table_case(inputs, description.table.columns)
    shape = (4, *description.input_shape)
    if "embedding:" in Path(f"{name}.yaml").read_text():
        samples = data.RANDOM.integers(1, 9, shape) * (np.arange(shape[1]) < np.c_[[0, 1, 3, 7]])
    elif description.input_dtype == "uint8":
        samples = data.RANDOM.integers(0, 256, shape, np.uint8)
    else:
        samples = data.RANDOM.standard_normal(shape).round(2)
    if inputs is None:
        np.save(inputs := f"new_{name}.npy", samples)
    return {"inputs": inputs, "samples": samples.tolist(), "feed": {"input": samples.tolist()}}


def record(name, model, case, out):
    case["use"] = usage.use(model, case, out)
    assert np.ptp(case["use"]["predict"]["python"], axis=0).max() > 0.01, (
        f"{name} hardly depends on its input"
    )
    Path(f"expected/{name}.json").write_text(json.dumps(case))


def write_run(name, entry, out):
    write_config(name, entry)
    run = Path("runs", name)
    command("fit", f"{name}.yaml", f"train.max_steps={STOP}", "--out", run)
    with h5py.File(run / "last.h5") as file:
        assert file.attrs["format_version"] == 1
        assert divmod(STOP, json.loads(file["training/record"][()])["steps_per_epoch"]) in ((1, 1), (1, 2)), (
            name
        )
    case = run_case(name, entry.get("inputs"))
    case["resume"] = usage.resume(f"{name}.yaml", shutil.copytree(run, out / name), out)
    record(name, run, case, out)
    return case


def write_file(name, entry, like, out):
    command("export", entry["export"], "-o", name)
    case = {key: like[key] for key in ("inputs", "samples", "feed")}
    if entry.get("channels_first"):
        case["feed"] = {"input": np.moveaxis(case["samples"], -1, 1).tolist()}
    record(name, name, case | {key: entry[key] for key in ("inputs", "data") if key in entry}, out)


def write_sweep(out):
    """One trial is complete, Ctrl-C has stopped the second after an epoch, and the third is to come."""
    from cltrain.training.loop import Training

    write_config("sweep", CASES["sweep"])
    epochs, end_epoch = [], Training._end_epoch

    def interrupt_the_fourth(*args, **options):
        epochs.append(None)
        if len(epochs) == 4:
            signal.raise_signal(signal.SIGINT)
        return end_epoch(*args, **options)

    with mock.patch.object(Training, "_end_epoch", interrupt_the_fourth):
        assert usage.main(["sweep", "sweep.yaml", "--out", "runs/sweep"]) == 130
    trials = usage.sweep(shutil.copytree("runs/sweep", out / "sweep"))
    Path("expected/sweep.json").write_text(json.dumps(trials))


def pack():
    with tarfile.open(usage.ARCHIVE, "w:xz", preset=9) as archive:
        for path in sorted(Path().rglob("*"), key=lambda path: (path.suffix, path)):
            if path.is_file() and path.name != "report.html":
                entry = tarfile.TarInfo(path.as_posix())
                entry.size = path.stat().st_size
                with path.open("rb") as file:
                    archive.addfile(entry, file)


def main():
    assert Path(cltrain.__file__).is_relative_to(RELEASE)
    Path(usage.WRITTEN_IN, "expected").mkdir(parents=True)
    os.chdir(usage.WRITTEN_IN)
    with tempfile.TemporaryDirectory() as scratch, mock.patch("socket.gethostname", lambda: "computer"):
        out = Path(scratch)
        os.environ["CLTRAIN_CACHE_DIR"] = str(out / "cache")
        data.write_all()
        cases = {name: write_run(name, entry, out) for name, entry in CASES["runs"].items()}
        for name, entry in CASES["files"].items():
            write_file(name, entry, cases[entry["like"]], out)
        write_sweep(out)
    pack()
    shutil.rmtree(usage.WRITTEN_IN)


main()
