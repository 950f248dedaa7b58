"""A trained model's weights as h5, safetensors and npz: each format's bytes, and a check of its file."""

import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.checkpoint.format import checkpoint_content, read_checkpoint
from cltrain.engine.graph.dtypes import Array
from cltrain.formats.hdf5 import hdf5_image
from cltrain.inference.loading import LoadedModel


def h5_bytes(model: LoadedModel) -> bytes:
    return hdf5_image(*checkpoint_content(replace(model.checkpoint, training=None))).getvalue()


def check_h5(model: LoadedModel, file: Path) -> None:
    _compare(model, read_checkpoint(file).weights)


def safetensors_bytes(model: LoadedModel) -> bytes:
    from safetensors.numpy import save

    _, entries = checkpoint_content(replace(model.checkpoint, training=None))
    return save(_weights(model), {name: text for name, text in entries.items() if isinstance(text, str)})


def check_safetensors(model: LoadedModel, file: Path) -> None:
    from safetensors.numpy import load

    _compare(model, load(file.read_bytes()))


def npz_bytes(model: LoadedModel) -> bytes:
    content = io.BytesIO()
    np.savez(content, **_weights(model))
    return content.getvalue()


def check_npz(model: LoadedModel, file: Path) -> None:
    with file.open("rb") as content, np.load(content, allow_pickle=False) as arrays:
        _compare(model, arrays)


def _weights(model: LoadedModel) -> dict[str, Any]:
    """In the layers' order. safetensors would write a transposed array's memory as it lies."""
    weights = model.checkpoint.weights
    return {name: np.asarray(weights[name], np.float32, "C") for name in model.pipeline.network.weights}


def _compare(model: LoadedModel, found: Mapping[str, Array]) -> None:
    expected = _weights(model)
    for name in {*expected, *found}:
        if (
            name not in found
            or name not in expected
            or not np.array_equal(np.float32(found[name]), expected[name])
        ):
            raise ValueError(f"'{name}' does not read back as the model has it")
