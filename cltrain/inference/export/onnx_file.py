"""A trained model as ONNX, with its preprocessing inside."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

import onnx

from cltrain.engine import Tensor
from cltrain.errors import InputError
from cltrain.inference.export.onnx_columns import add_columns
from cltrain.inference.imported.onnx_file import FACTS, facts_of
from cltrain.interop.onnx.exporter import to_onnx

if TYPE_CHECKING:
    from cltrain.inference.model import Model


def onnx_bytes(model: Model) -> bytes:
    saved, pipeline = model.checkpoint, model.pipeline

    def infer(weights: Mapping[str, Tensor], raw: Tensor) -> dict[str, Tensor]:
        output = pipeline.predict(weights, raw)
        probabilities = pipeline.objective.probabilities(output)
        return {"output": output} | ({} if probabilities is None else {"probabilities": probabilities})

    if sum(array.nbytes for array in saved.weights.values()) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError("the weights are over 2 GB, which one ONNX file cannot hold. Export as h5 instead.")
    proto = to_onnx(infer, saved.weights, saved.description.input_shape, saved.experiment.name)
    classes = () if pipeline.objective.embeds else pipeline.objective.targets.classes
    names: dict[str, object] = {"classes": classes, "columns": saved.description.columns}
    names[FACTS] = facts_of(saved)
    if saved.description.table:
        names["inputs"] = add_columns(proto, saved.description.table)
    onnx.helper.set_model_props(
        proto, {key: json.dumps(value, ensure_ascii=False) for key, value in names.items() if value}
    )
    return proto.SerializeToString()
