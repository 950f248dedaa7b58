"""An ONNX file as a checkpoint, whose model is one `onnx` layer."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx import ModelProto

from cltrain.checkpoint.format import Checkpoint
from cltrain.data.description import DataDescription, InputDescription, Target
from cltrain.data.features import Imported
from cltrain.data.schema import INPUT, Schema
from cltrain.errors import InputError
from cltrain.experiment.factory import build_pipeline
from cltrain.formats import reading
from cltrain.inference.imported.models import imported_checkpoint, imported_input, model_config
from cltrain.interop.huggingface.preprocessing import read_labels, read_scaling
from cltrain.interop.onnx.importer.files import load_model
from cltrain.interop.onnx.importer.graph import ImportedGraph, takes_channels_first
from cltrain.interop.onnx.importer.reading import read_graph
from cltrain.interop.onnx.importer.serialization import to_skeleton
from cltrain.interop.onnx.layer import GRAPH
from cltrain.nn.building.tree import OUTPUT, Assets
from cltrain.spec.values import plain
from cltrain.tasks.embedding import Embedding

FACTS = "cltrain"
"""The metadata by which an exported model reads back as itself."""
_LAYER = "onnx_1"
_USUAL_SIZE = 224

_log = logging.getLogger(__name__)


def facts_of(saved: Checkpoint) -> dict[str, Any]:
    """Only for one array and one target. A table's model cannot be read back."""
    schema, config = saved.schema, saved.config
    if schema.dialect or len(schema.features) > 1 or len(schema.targets) > 1 or schema.describe().shift:
        return {}
    data = schema.describe().model_dump(mode="json", exclude={"file_shape"})
    [feature] = schema.features.values()
    if isinstance(feature, Imported):
        data["imported"] = feature.model_dump(mode="json", include={"channels_first", "scaling"})
    # A regression's loss works in units that the file has undone.
    loss = None if data["task"] == "regression" else plain(config.loss)
    return {"data": data, "loss": loss, "metrics": plain(config.metrics)}


def open_onnx(path: Path) -> Checkpoint:
    model = load_model(path)
    notes = {entry.key: _json(entry.value) for entry in model.metadata_props}
    is_own, outputs = model.producer_name == "cltrain", [each.name for each in model.graph.output]
    if is_own and notes.get("inputs"):
        raise InputError(
            f"{path}: a model of a table or of text cannot be read back from ONNX. "
            "Give its run folder, or export it with `--format h5`."
        )
    if is_own:
        _fix_raw_size(model, notes)
    classes = notes.get("classes") or (None if is_own else read_labels(path))
    if is_own:
        outputs = [name for name in outputs if not name.endswith("probabilities")] or outputs
    try:
        saved = _with_outputs(path, model, outputs, classes)
    except InputError as error:
        if len(outputs) == 1:
            raise
        saved = _with_outputs(path, model, outputs[:1], classes)
        _log.info("Only the first output, '%s', is used, since another cannot be. %s", outputs[0], error)
    is_plain = len(saved.schema.features) == len(outputs) == 1
    return _as_exported(path, saved, notes) if is_own and is_plain else saved


def _fix_raw_size(model: ModelProto, notes: Mapping[str, Any]) -> None:
    """An export with --raw-images takes any size, and is given the one that it need not resize."""
    with suppress(LookupError, TypeError, ValueError):
        sizes = model.graph.input[0].type.tensor_type.shape.dim[1:]
        for size, length in zip(sizes, notes[FACTS]["data"]["input_shape"], strict=True):
            size.dim_value = size.dim_value or length


def _with_outputs(path: Path, model: ModelProto, outputs: Sequence[str], classes: Any) -> Checkpoint:
    with reading(path):
        graph = read_graph(model, outputs)
    inputs = {name if len(graph.inputs) > 1 else INPUT: _input(path, graph, name) for name in graph.inputs}
    if not inputs:
        raise InputError(f"{path}: expected '{outputs[0]}' to follow from an input, found none.")
    layer: dict[str, Any] = {"path": path.name.replace("$", "_"), "data_format": "channels_last"}
    if len(inputs) > 1:
        layer["input"], *layer["inputs"] = inputs
    heads = [{"identity": {"input": f"{_LAYER}.{name}", "target": name}} for name in outputs if outputs[1:]]
    layer |= {"output": list(outputs)} if heads else {}
    named = classes if isinstance(classes, dict) else {outputs[0] if heads else OUTPUT: classes}
    return imported_checkpoint(
        path,
        [{"onnx": layer}, *heads],
        {f"{_LAYER}/{name}": array for name, array in graph.arrays.items()},
        inputs,
        Assets({f"{_LAYER}/{GRAPH}": to_skeleton(graph)}, sealed=True),
        {name: [*map(str, each)] for name, each in named.items() if isinstance(each, list)},
    )


def _json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _input(path: Path, graph: ImportedGraph, name: str) -> Imported:
    shape = graph.inputs[name].shape
    if not shape or (len(shape) < 2 and len(graph.inputs) == 1):
        found = "no shape" if shape is None else f"the shape {shape}"
        raise InputError(f"{path}: expected its input '{name}' to be (batch, ...), but it declares {found}.")
    sizes = shape[1:] or (1,)
    free = [axis for axis, size in enumerate(sizes) if size is None]
    is_first = takes_channels_first(graph, name)
    scaling = read_scaling(path) if len(sizes) == 3 and not graph.is_own else None
    usual = [_USUAL_SIZE] * len(sizes)
    has_free_channels = free in ([0], [0, 1, 2])
    if len(sizes) == 3 and (is_first or scaling or has_free_channels):
        height, width = (scaling and scaling.size) or usual[1:]
        is_first = is_first or sizes[2] not in (1, 3)  # As both libraries have it.
        usual = [3, height, width] if is_first else [height, width, 3]
    return imported_input(tuple(n or m for n, m in zip(sizes, usual, strict=True)), is_first, free, scaling)


def _as_exported(path: Path, guessed: Checkpoint, notes: Mapping[str, Any]) -> Checkpoint:
    """With the task, the loss and the metrics that it was trained for."""
    if (facts := notes.get(FACTS)) is None:
        return _from_names(guessed, notes)
    try:
        data = dict(facts["data"])
        layout, is_table = data.pop("imported", None) or {}, data.pop("table", None)
        about, target = DataDescription.model_validate(data).checked().parts()
        stored = layout | {"type": "imported", "shape": about.input_shape, "about": about}
        schema = Schema({INPUT: Imported.from_stored(stored)}, {OUTPUT: target})
        sections = {key: facts[key] for key in ("loss", "metrics") if facts[key] is not None}
        config = model_config(path, guessed.config.model[:1], **sections)
        task = build_pipeline(config, schema, guessed.assets).tasks[OUTPUT]
        widths = (task.shape[-1], len(task.about.classes) or target.outputs)
        fits = task.shape[:-1] == target.positions and (widths[0] == widths[1] or widths == (1, 2))
        fits = fits or isinstance(task, Embedding)
        if is_table or not fits or about.input_shape != guessed.schema.inputs[INPUT].shape:
            raise ValueError
    except (ValueError, TypeError, LookupError, InputError):
        _log.warning("%s: its metadata '%s' does not fit its graph, so it is ignored.", path, FACTS)
        return _from_names(guessed, notes)
    return replace(guessed, config=config, schema=schema)


def _from_names(guessed: Checkpoint, notes: Mapping[str, Any]) -> Checkpoint:
    """Without its facts, an exported file still takes raw values, and names its targets."""
    shape, target = guessed.schema.inputs[INPUT].shape, guessed.schema.targets[OUTPUT]
    about = InputDescription(input_shape=shape)
    if len(shape) == 3 and shape[-1] in (1, 3):
        about = InputDescription(input_shape=shape, input_dtype="uint8", input_kind="image")
    if isinstance(columns := notes.get("columns"), list) and len(columns) == target.outputs:
        shapes = {"target_shape": target.target_shape or (target.outputs,), "file_shape": target.file_shape}
        target = Target.model_validate({"task": "regression", "columns": [*map(str, columns)], **shapes})
    return replace(guessed, schema=Schema({INPUT: Imported().described(about)}, {OUTPUT: target}))
