"""An ONNX file as a checkpoint, whose model is one `onnx` layer."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cltrain.checkpoint.format import Checkpoint
from cltrain.data.description import DataDescription
from cltrain.data.imported import Imported
from cltrain.errors import InputError
from cltrain.experiment.pipeline import build_pipeline
from cltrain.inference.imported.made_up import as_values, imported_checkpoint, made_up_experiment, network_of
from cltrain.interop.onnx.importer import (
    ImportedGraph,
    load_model,
    read_graph,
    takes_channels_first,
    to_skeleton,
)
from cltrain.interop.onnx.layer import GRAPH
from cltrain.nn.kept import Kept
from cltrain.spec.values import plain

FACTS = "cltrain"
"""The metadata by which an exported model reads back as itself."""
_LAYER = "onnx_1"
_USUAL_SIZE = 224
_log = logging.getLogger(__name__)


def facts_of(saved: Checkpoint) -> dict[str, Any]:
    """Nothing for a table, which cannot be read back."""
    about, experiment = saved.description, saved.experiment
    if about.table:
        return {}
    if about.imported:
        fixed = about.imported.model_copy(update={"free_axes": (), "output_shape": None})
        about = about.model_copy(update={"imported": fixed})
    # A regression's loss works in units that the file has undone.
    loss = None if about.task == "regression" else plain(experiment.loss)
    return {"data": about.model_dump(mode="json"), "loss": loss, "metrics": plain(experiment.metrics)}


def open_onnx(path: Path) -> Checkpoint:
    model = load_model(path)
    notes = {entry.key: _json(entry.value) for entry in model.metadata_props}
    if model.producer_name == "cltrain" and notes.get("inputs"):
        raise InputError(
            f"{path}: a model of a table or of text cannot be read back from ONNX. "
            "Give its run folder, or export it with `--format h5`."
        )
    try:
        graph = read_graph(model, [model.graph.output[0].name])
        input_name = graph.only_input()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if len(model.graph.output) > 1 and model.producer_name != "cltrain":
        _log.info(
            "%s has %d outputs. Its first, '%s', is used.", path, len(model.graph.output), *graph.outputs
        )
    is_first, sizes = takes_channels_first(graph, input_name), _sample_sizes(path, graph)
    names = notes.get("classes")
    saved = imported_checkpoint(
        path,
        [{"onnx": {"path": path.name.replace("$", "_"), "data_format": "channels_last"}}],
        {f"{_LAYER}/{name}": array for name, array in graph.arrays.items()},
        tuple(size or _USUAL_SIZE for size in sizes),
        is_first,
        Kept({f"{_LAYER}/{GRAPH}": to_skeleton(graph)}, sealed=True),
        [str(name) for name in names] if isinstance(names, list) else (),
        [axis for axis, size in enumerate(sizes) if size is None],
    )
    return _as_exported(path, saved, notes) if model.producer_name == "cltrain" else saved


def _json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _sample_sizes(path: Path, graph: ImportedGraph) -> tuple[int | None, ...]:
    name, declared = next(iter(graph.inputs.items()))
    if declared.shape is None or len(declared.shape) < 2:
        found = "no shape" if declared.shape is None else f"the shape {declared.shape}"
        raise InputError(f"{path}: expected its input '{name}' to be (batch, ...), but it declares {found}.")
    return declared.shape[1:]


def _as_exported(path: Path, guessed: Checkpoint, notes: Mapping[str, Any]) -> Checkpoint:
    """With the task, the loss and the metrics that it was trained for."""
    facts, shape = notes.get(FACTS), guessed.description.input_shape
    if facts is None:
        return _from_names(guessed, notes)
    try:
        about = DataDescription.model_validate(facts["data"]).checked()
        about = about.model_copy(update={"imported": about.imported or Imported()})
        sections = {key: facts[key] for key in ("loss", "metrics") if facts[key] is not None}
        layers, kept = guessed.experiment.model[:1], guessed.experiment.kept
        experiment = made_up_experiment(path, layers, shape, kept, **sections)
        objective = build_pipeline(experiment, about, ()).objective
        *positions, width = network_of(path, experiment, shape).output_shape
        wanted = len(objective.targets.classes) or about.outputs
        fits = tuple(positions) == about.positions and (width == wanted or (width, wanted) == (1, 2))
        if about.input_shape != shape or about.table or not (fits or objective.embeds):
            raise ValueError
    except (ValueError, TypeError, LookupError, InputError):
        _log.warning("%s: its metadata '%s' does not fit its graph, and is passed over.", path, FACTS)
        return _from_names(guessed, notes)
    return replace(guessed, experiment=experiment, description=about)


def _from_names(guessed: Checkpoint, notes: Mapping[str, Any]) -> Checkpoint:
    """Without its facts, an exported file still takes raw values, and names its targets."""
    about, columns = guessed.description, notes.get("columns")
    assert about.imported is not None
    changes: dict[str, Any] = {"imported": Imported(output_shape=about.imported.output_shape)}
    if len(about.input_shape) == 3 and about.input_shape[-1] in (1, 3):
        changes |= {"input_dtype": "uint8", "input_kind": "image"}
    if isinstance(columns, list) and len(columns) == about.outputs:
        changes |= as_values(about.target_shape or (about.outputs,), tuple(map(str, columns)))
    return replace(guessed, description=about.model_copy(update=changes))
