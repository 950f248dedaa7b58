"""Reads the safetensors file that a block's `weights` names, which has PyTorch's names and layouts."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import InputError
from cltrain.formats import reading
from cltrain.interop.huggingface import hub
from cltrain.nn.blocks import EXPECTED, Backbone
from cltrain.spec.problems import ConfigError, listed


def is_local(backbone: Backbone) -> bool:
    """Whether its weights can be read without a download."""
    return isinstance(backbone.source, Path) or hub.cached(backbone.source) is not None


def as_published(backbone: Backbone) -> Backbone:
    """With the mean and deviation that the settings beside its weights give, if any."""
    with _weights_file(backbone) as file:
        statistics = hub.read_statistics(file.with_name(hub.SETTINGS)) if file.name == hub.FILE else None
    return backbone.with_statistics(*statistics) if statistics else backbone


def read_weights(backbone: Backbone, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """Its own among the network's weights."""
    prefix = backbone.prefix
    wanted = {name.removeprefix(prefix): shape for name, shape in shapes.items() if name.startswith(prefix)}
    with _weights_file(backbone) as file:
        arrays = _read_matching(file, wanted, backbone.pretrained.head)
    return {prefix + name: array for name, array in arrays.items()}


@contextmanager
def _weights_file(backbone: Backbone) -> Iterator[Path]:
    """Any fault in reading it is told at the config's line."""
    source = backbone.source
    try:
        path = hub.fetch(source) if isinstance(source, str) else source
        path = path / hub.FILE if os.path.isdir(path) else path  # noqa: PTH112
        if path.suffix.lower() == ".onnx":
            raise InputError(f"an ONNX file is a layer of its own. Write '- onnx: {{path: {path.name}}}'.")
        if not os.path.isfile(path):  # noqa: PTH113
            raise InputError(f"{EXPECTED.format(backbone.block)}, found no file {path}.")
        yield path
    except InputError as error:
        raise ConfigError(backbone.problem(str(error))) from None


_IN_PYTORCH = {
    "kernel": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_PICKLE = (
    "an archive or a pickle, such as PyTorch's .pth, which can run code. "
    "In Python, safetensors.torch.save_file(model.state_dict(), 'weights.safetensors') converts one"
)
_BY_START = {
    b"PK\x03\x04": _PICKLE,
    b"\x80\x02\x8a\x0a": _PICKLE,
    b"\x89HDF": "an HDF5 file. To start from a checkpoint of cltrain, use train.init_from",
    b"version https://git-lfs": "a Git LFS pointer. 'git lfs pull' fetches the file itself",
    b"<!doctype": "a web page. Download the file itself",
}


def _read_matching(path: Path, wanted: Mapping[str, Shape], head: str | None) -> dict[str, Array]:
    """`wanted` is by `layer/weight`, within the block. The file may have nothing else but its `head`."""
    with _opened(path) as file:
        stored = {key: tuple(file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118
    keys = {name: _key(name) for name in wanted}
    wrapper = _wrapper(list(stored), list(keys.values()))
    keys = {name: wrapper + key for name, key in keys.items()}
    needed = {key: tuple(wanted[name][a] for a in _order(wanted[name])) for name, key in keys.items()}
    old_head = (f"{wrapper}{head}.",) if head else ()
    faults = {
        "missing": [key for key in needed if key not in stored],
        "of another shape": [
            f"{key} is {stored[key]}, not {shape}"
            for key, shape in needed.items()
            if stored.get(key, shape) != shape
        ],
        "for no layer": [
            key
            for key in stored
            if key not in needed and not key.startswith(old_head) and not key.endswith(".num_batches_tracked")
        ],
    }
    _refuse(path, faults, "Check that it is for this architecture, with torchvision's or timm's names.")
    with _opened(path) as file, np.errstate(over="ignore"):
        for key in needed:
            if (dtype := file.get_slice(key).get_dtype()) not in ("BF16", "F16", "F32", "F64"):
                raise InputError(f"{path}: expected {key} as floats of 16 to 64 bits, found {dtype}.")
        arrays = {key: file.get_tensor(key).astype(np.float32, copy=False) for key in needed}
    faults = {
        "not finite": [key for key in needed if not np.isfinite(arrays[key]).all()],
        "negative": [key for key in needed if key.endswith(".running_var") and (arrays[key] < 0).any()],
    }
    _refuse(path, faults, "The file is damaged, or its training diverged.")
    return {name: arrays[key].transpose(np.argsort(_order(wanted[name]))) for name, key in keys.items()}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import ml_dtypes  # noqa: F401  (It gives NumPy the type bfloat16.)
    from safetensors import SafetensorError, safe_open

    try:
        with reading(path), path.open("rb") as file:
            start = file.read(32).lower()
            with safe_open(path, "np") as tensors:
                yield tensors
    except SafetensorError as error:
        known = (what for magic, what in _BY_START.items() if start.startswith(magic.lower()))
        found = next(known, f"another kind of file, or one that is cut short ({error})")
        raise InputError(f"{path}: expected a safetensors file, found {found}.") from None


def _key(name: str) -> str:
    """layer2_0.bn1/gamma is layer2.0.bn1.weight."""
    layer, _, weight = name.rpartition("/")
    return ".".join([re.sub(r"_(?=\d+(\.|$))", ".", layer), _IN_PYTORCH.get(weight, weight)])


def _order(shape: Shape) -> tuple[int, ...]:
    """Our axes, (*window, inputs, outputs), in PyTorch's order: (outputs, inputs, *window)."""
    rank = len(shape)
    return (rank - 1, rank - 2, *range(rank - 2)) if rank > 1 else tuple(range(rank))


def _wrapper(stored: Sequence[str], keys: Sequence[str]) -> str:
    """What wrappers of the model have put before every name, such as DataParallel's 'module.'."""
    found = (name.removesuffix(key) for key in keys[:3] for name in stored if name.endswith(f".{key}"))
    return next((prefix for prefix in found if all(name.startswith(prefix) for name in stored)), "")


def _refuse(path: Path, faults: Mapping[str, Sequence[str]], advice: str) -> None:
    lines = [f"{len(names)} {what}: {listed(names)}" for what, names in faults.items() if names]
    if lines:
        raise InputError("\n  ".join([f"the tensors of {path} do not fit.", *lines, advice]))
