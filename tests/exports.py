"""Models that were never trained, with weights that tell a right export from a wrong one."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from cltrain.data.tables.columns import CategoryColumn, DateColumn, TextColumn

import cltrain
from cltrain.checkpoint.format import Checkpoint, write_checkpoint
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.experiment.dataset import load_dataset
from cltrain.experiment.factory import build_pipeline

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
    updates = pipeline.forward(held, placeholder("x", samples.shape), training=True, keys=(0,)).updates
    if updates:
        zero, one = (
            evaluate(
                updates, {"x": samples, **weights, **{n: np.full_like(weights[n], start) for n in updates}}
            )
            for start in (0, 1)
        )
        for name in updates:
            measured = zero[name] / (1 - (one[name] - zero[name]))
            weights[name] = measured + measured.mean() / 2 if name.endswith("variance") else measured
    return weights


def lively_model(experiment, path="model.h5"):
    """The model, saved and loaded, and seven of its raw samples."""
    dataset = load_dataset(experiment.data, 0)
    pipeline = build_pipeline(experiment, dataset.description, dataset.transforms)
    inputs = dataset.splits["train"].inputs
    samples = np.array([inputs[row * len(inputs) // 7] for row in range(7)], "f4")
    weights = lively_weights(pipeline, samples[::2])
    write_checkpoint(Path(path), Checkpoint(experiment, dataset.description, dataset.transforms, weights))
    return cltrain.load(path, device=DEVICE), samples


def column_values(column):
    """Seven cells as a user has them, and as ONNX takes them."""
    if isinstance(column, CategoryColumn):
        cells = [*np.resize(column.values or ["a"], 5).tolist(), "never seen", ""]
    elif isinstance(column, TextColumn):
        cells = [" ".join(column.words[n : 3 * n + 1]) for n in range(5)] + ["Never seen, 42!", ""]
    elif isinstance(column, DateColumn):
        days = int(column.elapsed.mean // 86400) + 53 * np.arange(-3, 3)
        return [*map(str, days.astype("datetime64[D]")), ""], np.append(days * 86400.0, np.nan)
    else:
        numbers = np.float32(column.mean + np.linspace(-2, 2, 6) / (column.scale or 1)).tolist()
        return [*numbers, None], np.array([*numbers, np.nan])
    return cells, np.array(cells, object)


def assert_onnx_matches_predict(model, samples):
    """To 1e-4 at batch 1 and 7; for regression, that is of the targets' standard deviation."""
    path, description = model.export(), model.checkpoint.description
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    inputs = {"input": samples}
    if description.table:
        pairs = {column.name: column_values(column) for column in description.table.columns}
        samples = {name: cells for name, (cells, _) in pairs.items()}
        types = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(string)": object}
        inputs = {each.name: pairs[each.name][1].astype(types[each.type]) for each in session.get_inputs()}
    expected = model.predict(samples)
    tolerance = 1e-4 * (max(description.statistics.std) if description.statistics else 1)
    assert np.ptp(expected, axis=0).max() > 100 * tolerance, "the samples' outputs are too alike to compare"
    for batch in (1, 7):
        (found,) = session.run(["output"], {name: values[:batch] for name, values in inputs.items()})
        assert found.shape == expected[:batch].shape
        np.testing.assert_allclose(found, expected[:batch], rtol=0, atol=tolerance)
