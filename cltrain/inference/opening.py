"""A model file of any kind, as a checkpoint."""

from collections.abc import Callable
from pathlib import Path

from cltrain.checkpoint.format import Checkpoint, read_checkpoint
from cltrain.errors import InputError
from cltrain.interop.netcl import files as netcl


def _open_onnx(path: Path) -> Checkpoint:
    from cltrain.inference.imported.onnx_file import open_onnx

    return open_onnx(path)


def _open_netcl(path: Path) -> Checkpoint:
    from cltrain.inference.imported.netcl_file import open_netcl

    return open_netcl(path)


def _refuse_weights(path: Path) -> Checkpoint:
    raise InputError(
        f"{path}: expected a model, but such a file holds arrays or weights alone. "
        "Give a run folder, or an .h5, .onnx or netcl file."
    )


def _refuse_foreign(path: Path) -> Checkpoint:
    raise InputError(f"{path}: cltrain cannot read this library's own files. Export the model as ONNX there.")


OPENERS: dict[str, Callable[[Path], Checkpoint]] = {
    ".onnx": _open_onnx,
    ".netcl": _open_netcl,
    ".npz": _refuse_weights,
    ".safetensors": _refuse_weights,
    **dict.fromkeys((".pt", ".pth", ".keras", ".pb", ".tflite"), _refuse_foreign),
}
"""By suffix. netcl's are known by their content too, and any other file is one of cltrain's checkpoints."""


def open_model(path: Path) -> Checkpoint:
    return OPENERS.get(".netcl" if netcl.is_model(path) else path.suffix.lower(), read_checkpoint)(path)
