"""A use of a block with `weights`."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from cltrain.nn.blocks import Pretrained
from cltrain.spec.options import Options
from cltrain.spec.problems import ConfigError, Place, Problem, describe

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".h5", ".npz", ".onnx")
EXPECTED = "expected a .safetensors file, or a name on the Hugging Face Hub such as timm/{}.a1_in1k"


class _File(Options):
    weights: Path


def source_of(written: Any, block: str) -> Path | str:
    """A file or folder, or else a name on the Hub."""
    if not isinstance(written, str | Path) or not str(written).strip() or "://" in str(written):
        raise ConfigError(Problem(f"{EXPECTED.format(block)}, found {describe(written)}.", path=".weights"))
    path = _File.parse({"weights": written}).weights
    is_name = _HUB_NAME.fullmatch(str(written)) and not path.name.lower().endswith(_FILE_SUFFIXES)
    # Unlike pathlib's, it raises nothing for a name that is too long.
    return str(written) if is_name and not os.path.exists(path) else path  # noqa: PTH110


@dataclass(frozen=True)
class Backbone:
    block: str
    prefix: str
    """Of the names of its layers."""
    source: Path | str
    pretrained: Pretrained
    path: str
    place: Place | None

    def problem(self, message: str) -> Problem:
        return Problem(message, self.place, f"{self.path}.weights")

    def with_statistics(self, mean: Sequence[float], std: Sequence[float]) -> Self:
        return replace(
            self, pretrained=self.pretrained.model_copy(update={"mean": tuple(mean), "std": tuple(std)})
        )
