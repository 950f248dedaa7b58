"""Named lists of layers with parameters, and the files from which they take pretrained weights."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import PlainValidator, PositiveFloat, model_validator

from cltrain.nn.layer import Layers, Placement
from cltrain.spec.expressions import VARIABLE
from cltrain.spec.options import Options
from cltrain.spec.problems import ConfigError, Place, Problem, describe
from cltrain.spec.values import Map, as_map

_RESERVED = (*Placement.model_fields, "outputs", "channels")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".h5", ".npz", ".onnx")
EXPECTED = "expected a .safetensors file, or a name on the Hugging Face Hub such as timm/{}.a1_in1k"


def _params(value: Any) -> Map:
    if not isinstance(value, dict):
        example = "{filters: 64}"
        raise ValueError(f"expected names with default values, such as {example}, found {describe(value)}.")
    return as_map(value)


class Pretrained(Options):
    """What the files of a block's `weights` have in common."""

    mean: tuple[float, float, float]
    """Of the red, green and blue pixels that they learned from, between 0 and 1."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    """The standard deviation of those."""
    head: str | None = None
    """The layer in the files that the block leaves out."""


class Block(Options):
    """A named list of layers, used as a layer is. One without params may be just the list."""

    params: Annotated[dict[str, Any], PlainValidator(_params)] = Map()
    """Default values by name. The layers read them as `$name`, and each use may set them."""
    layers: Layers
    """Layers and other blocks, in order."""
    pretrained: Pretrained | None = None
    """With it, the block takes `weights`. Its layers then need the names that they have in the file."""

    @property
    def takes(self) -> list[str]:
        """The options of a use, beside those of every layer."""
        return [*(["weights"] if self.pretrained else []), *self.params]

    def to_config(self) -> Any:
        return {key: value for key, value in super().to_config().items() if value is not None}

    def spell_out(self, argument: Any, place: Place | None) -> Map:
        """What follows the block's name in a use of it, as a map. A lone value sets its first option."""
        if argument is None or isinstance(argument, dict):
            return as_map(argument or {})
        if not self.takes:
            raise ConfigError(Problem(f"the block has no params, found {describe(argument)}."))
        return Map(place).put(self.takes[0], argument, place)

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, data: Any) -> Any:
        return {"layers": data} if isinstance(data, list) else data

    @model_validator(mode="after")
    def _check_params(self) -> Self:
        used, problems = set(VARIABLE.findall(repr([self.layers, self.params]))), []
        for name, place in as_map(self.params).places.items():
            if name in _RESERVED:
                problems.append(Problem(f"'{name}' has a meaning in every block. Rename the param.", place))
            elif name == "weights" and self.pretrained:
                problems.append(Problem("with 'pretrained', 'weights' is taken. Rename the param.", place))
            elif name not in used:
                problems.append(Problem(f"no layer reads '${name}'. Use it, or remove the param.", place))
        if problems:
            raise ConfigError(*problems)
        return self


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
