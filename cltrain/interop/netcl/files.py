"""netcl's two files: a layer list in JSON, and a model, which is that list and its arrays in an .npz."""

import json
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.formats import reading
from cltrain.formats.arrays import read_arrays, weight_faults
from cltrain.formats.hdf5 import MOST_RATIO
from cltrain.formats.limits import check_zip_members
from cltrain.interop.netcl.layers import NetclLayer, Shapes, infer_shapes, parse_layers
from cltrain.spec.problems import listed

META, VERSION = "__netcl_meta__", 2
_MAX_JSON_BYTES = 2**20


@dataclass(frozen=True)
class NetclModel:
    layers: Sequence[NetclLayer]
    shapes: Shapes
    arrays: Mapping[str, Array]
    """By `<layer index>:<name>`. A layer list has none."""


def is_model(path: Path) -> bool:
    """Looks inside the file, because netcl saves under any name."""
    if not path.is_file():  # Opening a pipe would wait.
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{META}.npy" in archive.namelist()
    except Exception:  # A damaged archive raises many kinds.
        return False


def read_layer_list(path: Path) -> NetclModel:
    with reading(path), path.open("rb") as file:
        layers = parse_layers(_json(file.read(_MAX_JSON_BYTES + 1)))
        return NetclModel(layers, infer_shapes(layers), {})


def read_model(path: Path) -> NetclModel:
    with reading(path):
        if not is_model(path):
            raise ValueError("expected a model from netcl's save_model, found another file or a damaged one.")
        with zipfile.ZipFile(path) as archive:
            check_zip_members(archive.infolist(), "its arrays", path.stat().st_size, MOST_RATIO)
        arrays, _ = read_arrays(path, lambda name: True)
        layers = parse_layers(_layer_list(arrays.pop(META)))
        return NetclModel(layers, infer_shapes(layers), _checked(layers, arrays))


def _json(text: str | bytes) -> Any:
    if len(text) > _MAX_JSON_BYTES:
        raise ValueError("expected netcl's list of layers, found over 1 MiB.")
    try:
        return json.loads(text, object_pairs_hook=_refuse_repeated_keys)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"expected netcl's list of layers, but its JSON cannot be read: {error}.") from error


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r:.60} is repeated. Keep one.")
    return dict(pairs)


def _layer_list(text: Array) -> Any:
    meta = _json(text.item()) if text.dtype.kind == "U" and text.size == 1 else None
    if not isinstance(meta, dict) or meta.get("type") != "Sequential":
        raise ValueError(f"expected its {META} to describe a Sequential model.")
    if meta.get("version", VERSION) not in (1, VERSION):
        raise ValueError(
            f"it is version {meta['version']!r:.20} of netcl's format, and cltrain reads {VERSION}."
        )
    return meta.get("config")


def _checked(layers: Sequence[NetclLayer], arrays: Mapping[str, Array]) -> dict[str, Array]:
    expected = {f"{i}:{name}": shape for i, x in enumerate(layers) for name, shape in x.arrays.items()}
    faults = weight_faults(expected, arrays) or [
        f"{name} holds a negative variance"
        for name in expected
        if "_var" in name and (arrays[name] < 0).any()
    ]
    if faults:
        raise ValueError(f"its arrays do not fit its layers: {listed(faults)}.")
    return {name: np.array(arrays[name], np.float32) for name in expected}
