"""An embedder's vectors with their samples' names, saved once and searched many times."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.formats.arrays import read_arrays
from cltrain.inference.loading import LoadedModel

_NAMES, _MODEL = "input_names", "model_checksum"


def embedding_output(model: LoadedModel) -> str | None:
    """Another program's file does not say whether its row of numbers is an embedding, so it may be."""
    tasks = model.pipeline.tasks
    rows = [
        name for name, task in tasks.items() if len(task.shape) == 1 and model.path.suffix.lower() == ".onnx"
    ]
    return next((name for name, task in tasks.items() if task.compares_samples), rows[0] if rows else None)


def gallery_arrays(model: LoadedModel, names: Sequence[str]) -> dict[str, Array]:
    """What an .npz file of the model's outputs needs beside them, to serve as a gallery."""
    if (
        not any(task.compares_samples for task in model.pipeline.tasks.values())
        and len(model.pipeline.tasks) > 1
    ):
        return {}
    return (
        {_NAMES: np.array(names, str), _MODEL: np.array([_checksum(model)])}
        if embedding_output(model)
        else {}
    )


def read_gallery(path: Path, model: LoadedModel) -> tuple[list[str], Array] | None:
    """The names and the embeddings. None for a file of samples, which are yet to be embedded."""
    if path.suffix.lower() != ".npz":
        return None
    output, task = next(iter(model.pipeline.tasks.items()))
    arrays = read_arrays(path, {_NAMES, _MODEL, output}.__contains__)[0]
    if _MODEL not in arrays:
        return None
    if arrays[_MODEL][:].tolist() != [_checksum(model)]:
        raise InputError(
            f"{path} was made by another model, whose embeddings cannot be compared with this one's. "
            f"Make it again with: cltrain predict {model.path} SAMPLES -o {path}"
        )
    if (
        _NAMES not in arrays
        or output not in arrays
        or arrays[output].size != arrays[_NAMES].size * task.shape[0]
    ):
        raise InputError(f"{path}: expected an embedding for each name, as `cltrain predict` writes them.")
    return arrays[_NAMES][:].tolist(), np.asarray(arrays[output][:], np.float32).reshape(-1, *task.shape)


def _checksum(model: LoadedModel) -> int:
    checksum, weights = 0, model.checkpoint.weights
    for name in sorted(weights):
        checksum = zlib.crc32(np.ravel(weights[name])[:4096].astype("<f4").tobytes(), checksum)
    return checksum
