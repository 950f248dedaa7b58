"""A model file of any kind, as a checkpoint."""

from collections.abc import Callable
from pathlib import Path

from cltrain.model.checkpoint import Checkpoint, read_checkpoint


def _open_onnx(path: Path) -> Checkpoint:
    from cltrain.model.imported_onnx import open_onnx

    return open_onnx(path)


OPENERS: dict[str, Callable[[Path], Checkpoint]] = {".onnx": _open_onnx}
"""By suffix. Any other file is one of cltrain's checkpoints."""


def open_model(path: Path) -> Checkpoint:
    return OPENERS.get(path.suffix.lower(), read_checkpoint)(path)
