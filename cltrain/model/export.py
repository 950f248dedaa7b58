"""A trained model as a file for other programs."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from cltrain.engine import Tensor
from cltrain.errors import InputError
from cltrain.formats.atomic import replacing
from cltrain.spec.problems import suggest

if TYPE_CHECKING:
    from cltrain.model.trained import Model

_SUFFIXES = {".onnx": "onnx", ".h5": "h5", ".hdf5": "h5", ".safetensors": "safetensors", ".npz": "npz"}
_RUN_FILES = ("best.h5", "last.h5", "config.yaml", "metrics.csv")


def export(model: Model, format: str | None = None, path: Path | None = None) -> Path:
    """By default the format follows the suffix, else it is ONNX; and the file lies beside the checkpoint."""
    format = _choose_format(format, path)
    if path is None or path.is_dir():
        stem = "model" if model.path.name in _RUN_FILES else model.path.stem
        path = (path or model.path.parent) / f"{stem}.{format}"
        if path.resolve() == model.path.resolve():
            path = path.with_stem(f"{stem}-exported")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}. Make it first.")
    in_a_run = path.name in _RUN_FILES and (path.parent / "config.yaml").exists()
    if path.exists() and (in_a_run or path.samefile(model.path)):
        raise InputError(f"{path} belongs to a run or is the model itself. Export to another file.")
    _WRITERS[format](model, path)
    return path


def _choose_format(format: str | None, path: Path | None) -> str:
    by_suffix = _SUFFIXES.get(path.suffix.lower()) if path else None
    format = format.lower() if format else by_suffix or "onnx"
    if format not in _WRITERS:
        raise InputError(f"cannot export as '{format}'. {suggest(format, _WRITERS, 'formats')}")
    if by_suffix not in (None, format):
        raise InputError(
            f"{path} is the name of a file in {by_suffix}, but the format is {format}. Change one."
        )
    return format


def _write_onnx(model: Model, path: Path) -> None:
    import onnx

    from cltrain.formats.onnx import to_onnx
    from cltrain.model.export_table import add_columns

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
    if saved.description.table:
        names["inputs"] = add_columns(proto, saved.description.table)
    onnx.helper.set_model_props(
        proto, {key: json.dumps(value, ensure_ascii=False) for key, value in names.items() if value}
    )
    onnx.checker.check_model(proto, full_check=True)
    with replacing(path) as file:
        file.write(proto.SerializeToString())


_WRITERS: dict[str, Callable[[Model, Path], None]] = {
    "onnx": _write_onnx,
    "h5": lambda model, path: model.save(path),
}
