"""Brings the entries of a checkpoint in format 1 to format 2."""

import json
import re
from typing import Any

from cltrain.data.description import InputDescription
from cltrain.data.schema import INPUT
from cltrain.formats.hdf5 import Entries
from cltrain.nn.building.tree import COLUMNS, OUTPUT
from cltrain.spec.problems import Place
from cltrain.spec.reader import read_text
from cltrain.spec.values import plain
from cltrain.spec.writer import write_text

_PAIR_LOSSES = {"triplet", "contrastive", "info_nce"}


def from_format_1(entries: Entries, origin: str) -> Entries:
    """Raises a ValueError if they are damaged."""
    try:
        config = plain(read_text(str(entries["config"]), Place(origin, 1), []))
        data, transforms = json.loads(str(entries["data"])), json.loads(str(entries["transforms"]))
        config = _config(config, data)
        schema, transformed = _schema(data)
    except (LookupError, AttributeError, TypeError) as error:
        raise ValueError(f"its config or the description of its data is damaged ({error!r}).") from error
    texts = {
        "config": write_text(config),
        "data": json.dumps(schema),
        "transforms": json.dumps({transformed: transforms}),
    }
    moved = {re.sub("^kept/", "assets/", name): each for name, each in entries.items()}
    return {**moved, **texts}


def _config(config: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    if data.get("imported"):  # Format 1 gave such a model a source of noise.
        return {key: config[key] for key in ("name", "blocks", "model", "loss", "metrics") if key in config}
    section, losses = config["data"], config.get("loss") or []
    losses = losses if isinstance(losses, list) else [losses]
    names = {next(iter(each)) if isinstance(each, dict) else each for each in losses}
    positions = data["target_shape"][:-1] if data.get("soft") else data["target_shape"]
    if data["task"] == "classification":
        is_embedding = names and names <= _PAIR_LOSSES
        section["task"] = "embedding" if is_embedding else "segmentation" if positions else "classification"
    section["padding"] = "fixed"
    if "arrays" in section["source"]:
        section["source"]["arrays"]["channels_first"] = False
    if sampler := section.get("sampler"):
        [(name, options)] = sampler.items() if isinstance(sampler, dict) else [(sampler, dict[str, Any]())]
        section["sampler"] = {name: {**options, "calibrate": False}}
    return config


def _schema(data: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """And the input that the transforms are for."""
    table, imported = data.pop("table", None), data.pop("imported", None)
    about = {key: data.pop(key) for key in InputDescription.model_fields if key in data}
    data["is_bytes"] = bool(data.get("target_is_input")) and about["input_dtype"] == "uint8"
    features = {INPUT: {"type": "array", "shape": about["input_shape"], "about": about}}
    if imported:
        data["file_shape"] = imported.pop("output_shape", None)
        features[INPUT] |= imported | {"type": "imported"}
    if table:
        data["table_columns"] = table["targets"]
        features = {column["name"]: _feature(column) for column in table["columns"]}
    schema = {"features": features, "targets": {OUTPUT: data}, "dialect": table and table["habits"]}
    return schema, COLUMNS if table else INPUT


def _feature(column: dict[str, Any]) -> dict[str, Any]:
    kind, fitted = column["kind"], column.get("elapsed", column)
    if kind == "text":
        return fitted | {"type": kind, "shape": [column["length"]]}
    if kind == "category":
        return fitted | {"type": kind, "shape": [1 if column["embedded"] else len(column["values"])]}
    return fitted | {"type": kind, "shape": [1 + fitted["marks_gaps"] + (12 + 7 if kind == "date" else 0)]}
