"""Whether an ONNX file computes what its model does, on generated samples: the model's data may be gone."""

import math
from pathlib import Path

import numpy as np
import onnx

from cltrain.data.samples import Arrays
from cltrain.data.transforms import Normalize, ToFloat
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.engine.reference.interpreter import evaluate
from cltrain.inference.export.finishing import without_finish
from cltrain.inference.export.onnx_file import input_names, output_names
from cltrain.inference.export.raw_images import check_and_remove_resizing
from cltrain.inference.export.tokens import as_tokens
from cltrain.inference.loading import LoadedModel
from cltrain.interop.onnx.exporter.evaluator import run_onnx
from cltrain.nn.building.tracing import input_key
from cltrain.tasks.base import Task, on_host
from cltrain.tasks.regression.units import Units

TOLERANCE = 1e-4
"""As a share of the outputs' size."""
_ROUNDING = 2.0**-21


def check_onnx(model: LoadedModel, file: Path) -> None:
    """Raises if the file is not valid ONNX, or gives other outputs than the model."""
    proto = onnx.load_model_from_string(file.read_bytes())
    onnx.checker.check_model(proto, full_check=True)
    check_and_remove_resizing(proto, model)
    given, samples = _examples(model)
    found, weights = run_onnx(without_finish(proto), given), model.checkpoint.weights
    predictions = _predict(model, weights, samples)
    for output, (name, shares) in output_names(model).items():
        task, expected = model.pipeline.tasks[output], predictions[output]
        allowed, found[name] = _allowed(task, expected), task.target.to_stored(found[name])
        if found[name].shape == expected.shape and _apart(found[name], expected, allowed).any():
            nudged = _predict(model, _nudged(weights), samples)[output]
            allowed = allowed + 10 * _rounding_noise(task, nudged, expected)
        _compare(name, found[name], expected, allowed)
        # Of the file's own output, since a softmax magnifies the rounding of large scores.
        if (probabilities := on_host(task.probabilities, found[name])) is not None:
            _compare(shares, found[shares], probabilities, np.array(TOLERANCE))


def _examples(model: LoadedModel) -> tuple[Arrays, Arrays]:
    """The same samples as the file takes them, and as the network does."""
    schema, generator, names = model.schema, np.random.default_rng(0), input_names(model)
    has_rows = all(each.joins_columns for each in schema.features.values())
    rows, given, encoded = 64 if has_rows else 4 if schema.dialect else 2, {}, {}
    for column, feature in schema.features.items():
        values = generator.permutation(feature.examples(rows, generator))
        if feature.onnx_type is None:
            given[names[column]] = encoded[column] = _in_range(model, column, values).astype(np.float32)
        else:
            given[names[column]] = values.astype(
                object if feature.onnx_type == "string" else feature.onnx_type
            )
            encoded[column] = feature.encode(given[names[column]].astype(values.dtype))
    return as_tokens(given, schema, names), schema.join(encoded)


def _in_range(model: LoadedModel, name: str, values: Array) -> Array:
    """Like the training data: far outside its range, a model saturates and hides faults."""
    raw = {key: placeholder(key, (2, *each.shape), each.dtype) for key, each in model.schema.inputs.items()}
    lookups = [each for each in model.pipeline.lookups(raw) if raw.get(name) in topological([each.ids])]
    if lookups:
        ids = np.random.default_rng(0).integers(min(each.limit for each in lookups), size=values.shape)
        ids[-1, math.ceil(values.shape[1] / 2) :] = 0  # Padding.
        return ids
    for transform in reversed(model.schema.transforms.get(name, ())) if values.dtype.kind == "f" else ():
        if isinstance(transform, Normalize):
            values = values * np.asarray(transform.std) + np.asarray(transform.mean)
        elif isinstance(transform, ToFloat):
            values = values / np.asarray(transform.scale)
    # `normalize` may widen grey to three channels.
    return values[..., : model.schema.features[name].shape[-1]]


def _predict(model: LoadedModel, weights: Arrays, samples: Arrays) -> dict[str, Array]:
    inputs = model.pipeline.network.inputs
    typed = {input_key(name): x.astype(inputs[name].dtype) for name, x in samples.items()}
    raw = {name: placeholder(input_key(name), x.shape, inputs[name].dtype) for name, x in samples.items()}
    return evaluate(model.pipeline.predict(None, raw), {**typed, **weights})


def _allowed(task: Task, expected: Array) -> Array:
    """Sizes are taken in the network's units, so that a target's large mean hides nothing."""
    units = getattr(task, "units", Units())
    standard = abs((expected - np.array(units.offset)) / np.array(units.scale))
    size = standard.max(initial=0.01, where=np.isfinite(standard))
    rounding = _ROUNDING * abs(np.nan_to_num(expected, posinf=0, neginf=0))
    return TOLERANCE * size * np.abs(units.scale) + rounding


def _nudged(weights: Arrays) -> Arrays:
    draw = np.random.default_rng(0).standard_normal
    return {name: x * (1 + _ROUNDING * draw(x.shape, np.float32)) for name, x in weights.items()}


def _rounding_noise(task: Task, nudged: Array, expected: Array) -> Array:
    """How far the outputs move when the weights' last bits do. Some sound models magnify that."""
    moved, scale = abs(nudged - expected), np.abs(getattr(task, "units", Units()).scale)
    return (moved / scale).max(initial=0, where=np.isfinite(moved)) * scale


def _apart(found: Array, expected: Array, allowed: Array) -> Array:
    alike = (found == expected) | (np.isnan(found) & np.isnan(expected))
    with np.errstate(invalid="ignore"):
        return ~(alike | (abs(found - expected) <= allowed))


def _compare(name: str, found: Array, expected: Array, allowed: Array) -> None:
    if found.shape != expected.shape:
        raise ValueError(f"its '{name}' has the shape {found.shape}, and the model's has {expected.shape}")
    if (apart := _apart(found, expected, allowed)).any():
        raise ValueError(
            f"its '{name}' has {found[apart][0]:.7g} where the model gives {expected[apart][0]:.7g}"
        )
