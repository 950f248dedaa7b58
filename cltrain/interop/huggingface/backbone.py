"""A use of a block with `weights`."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import InputError
from cltrain.interop.huggingface import hub
from cltrain.interop.huggingface.weights import read_matching
from cltrain.nn.blocks import Pretrained
from cltrain.spec.options import Options
from cltrain.spec.problems import ConfigError, Place, Problem, describe

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".h5", ".npz", ".onnx")
_EXPECTED = "expected a .safetensors file, or a name on the Hugging Face Hub such as timm/{}.a1_in1k"


class _File(Options):
    weights: Path


def source_of(written: Any, block: str) -> Path | str:
    """A file or folder, or else a name on the Hub."""
    if not isinstance(written, str | Path) or not str(written).strip() or "://" in str(written):
        raise ConfigError(Problem(f"{_EXPECTED.format(block)}, found {describe(written)}.", path=".weights"))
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

    @property
    def is_at_hand(self) -> bool:
        """Whether `read` would leave the network alone."""
        return isinstance(self.source, Path) or hub.cached(self.source) is not None

    def problem(self, message: str) -> Problem:
        return Problem(message, self.place, f"{self.path}.weights")

    def with_statistics(self, mean: Sequence[float], std: Sequence[float]) -> Self:
        return replace(
            self, pretrained=self.pretrained.model_copy(update={"mean": tuple(mean), "std": tuple(std)})
        )

    def as_published(self) -> Self:
        """With the mean and deviation that the settings beside its weights give, if any."""
        try:
            file = self._file()
            statistics = hub.read_statistics(file.with_name(hub.SETTINGS)) if file.name == hub.FILE else None
        except InputError as error:
            raise ConfigError(self.problem(str(error))) from None
        return self.with_statistics(*statistics) if statistics else self

    def read(self, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        """Its own among the network's weights."""
        wanted = {
            name.removeprefix(self.prefix): shape
            for name, shape in shapes.items()
            if name.startswith(self.prefix)
        }
        try:
            arrays = read_matching(self._file(), wanted, self.pretrained.head)
        except InputError as error:
            raise ConfigError(self.problem(str(error))) from None
        return {self.prefix + name: array for name, array in arrays.items()}

    def _file(self) -> Path:
        if isinstance(self.source, str):
            return hub.fetch(self.source)
        path = self.source / hub.FILE if os.path.isdir(self.source) else self.source  # noqa: PTH112
        if path.suffix.lower() == ".onnx":
            raise InputError(f"an ONNX file is a layer of its own. Write '- onnx: {{path: {path.name}}}'.")
        if not os.path.isfile(path):  # noqa: PTH113
            raise InputError(f"{_EXPECTED.format(self.block)}, found no file {path}.")
        return path
