"""What a user does with a stored model, through the public commands and functions alone.

The release and today's code both run these in the archive's folder, and must return the same plain values.
"""

import contextlib
import csv
import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import yaml

import cltrain
from cltrain.cli import main

CASES = yaml.safe_load(Path(__file__).with_name("cases.yaml").read_text("utf-8"))
ARCHIVE = Path(__file__).with_name("release.tar.xz")
WRITTEN_IN = "/tmp/cltrain-format-1"
ON_NUMPY = ("--device", "numpy")


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = main([*map(str, words), "--json"])
    assert status == 0, f"{words} ended with status {status}"
    return json.loads(output.getvalue())


def _cell(text):
    try:
        return float(text)
    except ValueError:
        return text


def _rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return [{key: _cell(text) for key, text in row.items()} for row in csv.DictReader(file)]


def use(path, case, out):
    model = cltrain.load(path, device="numpy")
    return {
        "predict": _predict(path, model, case, out),
        "evaluate": _evaluate(path, model, case),
        "export": _export(model, case, out),
    }


def _predict(path, model, case, out):
    """`case` has `samples`, an array or columns for Python, and `inputs`, a path for the command."""
    samples = case["samples"]
    outputs = model.predict(samples if isinstance(samples, dict) else np.array(samples))
    written = out / ("predicted.csv" if outputs.ndim == 2 else "predicted.npy")
    command("predict", path, case["inputs"], "-o", written, *ON_NUMPY)
    return {
        "python": outputs.tolist(),
        "file": _rows(written) if outputs.ndim == 2 else np.load(written).tolist(),
    }


def _evaluate(path, model, case):
    """On the case's `data`, or on the validation split, which must hold the rows that it did."""
    if "data" in case:
        return command("eval", path, "--data", case["data"], *ON_NUMPY)["metrics"]
    return dict(model.evaluate("validation"))


def _export(model, case, out):
    """`case` has the `feed`: values for each of the ONNX file's inputs."""
    model.export(out / "exported.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(out / "exported.onnx", options)
    types = {"float": "f4", "double": "f8", "int32": "i4", "int64": "i8", "string": object}
    feed = {
        each.name: np.array(case["feed"][each.name], types[each.type[7:-1]]) for each in session.get_inputs()
    }
    found = {each.name: session.run([each.name], feed)[0].tolist() for each in session.get_outputs()}
    metadata = session.get_modelmeta().custom_metadata_map
    return found | {
        key: json.loads(metadata[key]) for key in ("classes", "columns", "inputs") if key in metadata
    }


def resume(config, run, out):
    result = command("fit", config, "train.max_steps=null", "--resume", "--out", run)
    cltrain.load(run / "last.h5", device="numpy").export(out / "weights.npz")
    with np.load(out / "weights.npz") as file:
        weights = {name: array.tolist() for name, array in file.items()}
    found = {key: result[key] for key in ("steps", "epochs", "best_epoch", "metrics")}
    return found | {"history": _rows(run / "metrics.csv"), "weights": weights}


def sweep(folder):
    trials = command("sweep", "sweep.yaml", "sweep.trials=3", "--out", folder)["trials"]
    return [
        {key: trial[key] for key in ("trial", "parameters", "state", "score", "epochs")} for trial in trials
    ]
