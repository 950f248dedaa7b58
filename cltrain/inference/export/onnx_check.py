"""Whether an ONNX file computes what its model does."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx

from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.inference.export.samples import draw_columns, draw_samples
from cltrain.interop.onnx.exporter.convert import INPUT
from cltrain.interop.onnx.exporter.evaluator import run_onnx

if TYPE_CHECKING:
    from cltrain.inference.model import Model

TOLERANCE = 1e-4
"""As a share of the outputs' size."""
_ROUNDING = 2.0**-21


def check_onnx(model: Model, file: Path) -> None:
    """Raises if the file is not valid ONNX, or gives other outputs than the model."""
    proto = onnx.load_model_from_string(file.read_bytes())
    onnx.checker.check_model(proto, full_check=True)
    inputs, samples = _inputs(model, proto)
    found = run_onnx(proto, inputs)
    expected = _predict(model, model.checkpoint.weights, samples)
    allowed = _allowed(model, expected)
    if found["output"].shape == expected.shape and _apart(found["output"], expected, allowed).any():
        allowed = allowed + 10 * _rounding_noise(model, samples, expected)
    _compare("output", found["output"], expected, allowed)
    # Of the file's own output, since a softmax magnifies the rounding of large scores.
    if (shares := model.probabilities(found["output"])) is not None:
        _compare("probabilities", found["probabilities"], shares, np.array(TOLERANCE))


def _inputs(model: Model, proto: onnx.ModelProto) -> tuple[dict[str, Array], Array]:
    """The same samples as the file takes them, and as the network does."""
    table = model.checkpoint.description.table
    if table is None:
        samples = draw_samples(model)
        return {INPUT: samples}, samples
    names = json.loads(next(each.value for each in proto.metadata_props if each.key == "inputs"))
    types = {each.name: each.type.tensor_type.elem_type for each in proto.graph.input}
    columns = draw_columns(table)
    inputs = {
        names[column]: values.astype(onnx.helper.tensor_dtype_to_np_dtype(types[names[column]]))
        for column, values in columns.items()
    }
    rounded = {column: inputs[names[column]].astype(values.dtype) for column, values in columns.items()}
    return inputs, table.encode(rounded)


def _predict(model: Model, weights: Mapping[str, Array], samples: Array) -> Array:
    held = {name: placeholder(name, array.shape) for name, array in weights.items()}
    output = model.pipeline.predict(held, placeholder(INPUT, samples.shape))
    return evaluate({"output": output}, {INPUT: samples, **weights})["output"]


def _allowed(model: Model, expected: Array) -> Array:
    """Sizes are taken in the network's units, so that a target's large mean hides nothing."""
    units = model.pipeline.objective.targets.units
    standard = abs((expected - np.array(units.offset)) / np.array(units.scale))
    size = standard.max(initial=0.01, where=np.isfinite(standard))
    return TOLERANCE * size * np.abs(units.scale) + _ROUNDING * abs(
        np.nan_to_num(expected, posinf=0, neginf=0)
    )


def _rounding_noise(model: Model, samples: Array, expected: Array) -> Array:
    """How far the outputs move when the weights' last bits do. Some sound models magnify that."""
    generator = np.random.default_rng(0)
    nudged = {
        name: array * (1 + _ROUNDING * generator.standard_normal(array.shape, np.float32))
        for name, array in model.checkpoint.weights.items()
    }
    moved = abs(_predict(model, nudged, samples) - expected)
    scale = np.abs(model.pipeline.objective.targets.units.scale)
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
