"""Models that were never trained, with weights that tell a right export from a wrong one."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import cltrain
from cltrain.checkpoint.format import Checkpoint, write_checkpoint
from cltrain.data.features import Category, Date, Text
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.experiment.dataset import load_dataset
from cltrain.experiment.factory import build_pipeline
from cltrain.nn.building.tracing import Mode

DEVICE = os.environ.get("CLTRAIN_TEST_DEVICE", "numpy")


def lively_weights(pipeline, samples):
    """None is 0 or 1, and the moving statistics are near the samples', so no signal dies or explodes."""
    generator, weights = np.random.default_rng(0), {}
    for name, weight in pipeline.network.weights.items():
        noise = generator.standard_normal(weight.shape, "f4")
        if name.endswith("kernel"):
            fan_in = math.prod(weight.shape[: 2 if "depthwise" in name else -1])
            weights[name] = noise * np.float32(1.2 / math.sqrt(fan_in))
        else:
            weights[name] = 0.2 * noise + name.endswith(("gamma", "variance"))
    held = {name: placeholder(name, value.shape) for name, value in weights.items()}
    raw = {name: placeholder(name, x.shape, x.dtype.name) for name, x in samples.items()}
    if updates := pipeline.forward(held, raw, Mode(training=True, keys=(0,))).updates:
        zero, one = (
            evaluate(updates, {**samples, **weights, **{n: np.full_like(weights[n], start) for n in updates}})
            for start in (0, 1)
        )
        for name in updates:
            measured = zero[name] / (1 - (one[name] - zero[name]))
            weights[name] = measured + measured.mean() / 2 if name.endswith("variance") else measured
    return weights


def lively_model(experiment, path="model.h5"):
    """The model, saved and loaded, and seven of its raw samples."""
    dataset = load_dataset(experiment)
    pipeline, split = build_pipeline(experiment, dataset.schema), dataset.splits["train"]
    rows = np.arange(7) * len(split) // 7
    samples = {
        name: np.array([x[row] for row in rows], pipeline.network.inputs[name].dtype)
        for name, x in split.inputs.items()
    }
    weights = lively_weights(pipeline, {name: x[::2] for name, x in samples.items()})
    write_checkpoint(Path(path), Checkpoint(experiment, dataset.schema, weights, pipeline.network.assets))
    return cltrain.load(path, device=DEVICE), samples


def column_values(column):
    """Seven cells as a user has them, and as ONNX takes them."""
    if isinstance(column, Category):
        cells = [*np.resize(column.values or ["a"], 5).tolist(), "never seen", ""]
    elif isinstance(column, Text):
        cells = [" ".join(column.words[n : 3 * n + 1]) for n in range(5)] + ["Never seen, 42!", ""]
    elif isinstance(column, Date):
        days = int(column.mean // 86400) + 53 * np.arange(-3, 3)
        return [*map(str, days.astype("datetime64[D]")), ""], np.append(days * 86400.0, np.nan)
    else:
        numbers = np.float32(column.mean + np.linspace(-2, 2, 6) / (column.scale or 1)).tolist()
        return [*numbers, None], np.array([*numbers, np.nan])
    return cells, np.array(cells, object)


def assert_onnx_matches_predict(model, samples):
    """To 1e-4 at batch 1 and 7; for regression, that is of the targets' standard deviation."""
    path, schema = model.export(), model.loaded.schema
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    inputs = samples
    if schema.dialect:
        pairs = {name: column_values(feature) for name, feature in schema.features.items()}
        samples = {name: cells for name, (cells, _) in pairs.items()}
        types = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(string)": object}
        inputs = {each.name: pairs[each.name][1].astype(types[each.type]) for each in session.get_inputs()}
    expected = model.predict(samples if schema.dialect else samples["input"])
    statistics = schema.targets["output"].statistics
    tolerance = 1e-4 * (max(statistics.std) if statistics else 1)
    assert np.ptp(expected, axis=0).max() > 100 * tolerance, "the samples' outputs are too alike to compare"
    for batch in (1, 7):
        (found,) = session.run(["output"], {name: values[:batch] for name, values in inputs.items()})
        assert found.shape == expected[:batch].shape
        np.testing.assert_allclose(found, expected[:batch], rtol=0, atol=tolerance)
