"""Named lists of layers with parameters, and the files from which they take pretrained weights."""

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, PositiveFloat, PositiveInt, model_validator

from cltrain.engine import Tensor
from cltrain.errors import InputError
from cltrain.nn.layer import Layer, Layers, Placement, Scope
from cltrain.spec.expressions import VARIABLE
from cltrain.spec.options import Options
from cltrain.spec.problems import ConfigError, Place, Problem, describe
from cltrain.spec.values import Map, as_map

_RESERVED = (*Placement.model_fields, "outputs", "channels")
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w./-]*)?")
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".h5", ".npz", ".onnx")
ARCHITECTURE = "architecture"
"""The asset of a `pretrained` layer."""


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
    offers: dict[str, str] = Field(default_factory=dict)
    """Inner layers that later ones may read: with `{early: conv1}`, a use named `a` offers `a.early`."""
    cases: dict[str, Layers] = Field(default_factory=dict)
    """By param, the layers that replace `layers` in a use in which that param is not null."""

    @property
    def takes(self) -> list[str]:
        """The options of a use, beside those of every layer."""
        return [*(["weights"] if self.pretrained else []), *self.params]

    def to_config(self) -> Any:
        return {
            key: value
            for key, value in super().to_config().items()
            if value is not None and (value or key == "params")
        }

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
        used, problems = set(VARIABLE.findall(repr([self.layers, self.params, self.cases]))), []
        for name, place in as_map(self.params).places.items():
            if name in _RESERVED:
                problems.append(Problem(f"'{name}' has a meaning in every block. Rename the param.", place))
            elif name == "weights" and self.pretrained:
                problems.append(Problem("with 'pretrained', 'weights' is taken. Rename the param.", place))
            elif name not in used:
                problems.append(Problem(f"no layer reads '${name}'. Use it, or remove the param.", place))
        for name in self.cases.keys() - self.params.keys():
            problems.append(Problem(f"'cases' names '{name}', which is no param.", self.place_of("cases")))
        if problems:
            raise ConfigError(*problems)
        return self


class _File(Options):
    weights: Path


def expected_weights(block: str) -> str:
    if block == "pretrained":
        return "expected a model's folder, or its name on the Hugging Face Hub such as facebook/dinov2-small"
    return f"expected a .safetensors file, or a name on the Hugging Face Hub such as timm/{block}.a1_in1k"


def source_of(written: Any, block: str = "pretrained") -> Path | str:
    """A file or folder, or else a name on the Hub. Only transformers' oldest models have no owner there."""
    if not isinstance(written, str | Path) or not str(written).strip() or "://" in str(written):
        raise ConfigError(Problem(f"{expected_weights(block)}, found {describe(written)}."))
    path, name = _File.parse({"weights": written}).weights, _HUB_NAME.fullmatch(str(written))
    is_name = name and (name[1] or block == "pretrained") and not path.name.lower().endswith(_FILE_SUFFIXES)
    # Unlike pathlib's, it raises nothing for a name that is too long.
    return str(written) if is_name and not os.path.exists(path) else path  # noqa: PTH110


class Architecture(BaseModel):
    """The layers that a published model's files describe. Checkpoints keep it, and so need no file."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    source: str
    """A folder, or NAME@COMMIT."""
    block: dict[str, Any]
    parts: dict[str, Any]
    """The blocks that it uses, by name. Both are as a config would have them."""
    most_tokens: PositiveInt | None = None
    """None unless it reads text."""
    language_head: list[Any] = []
    """For a language model, the layers that score the next token."""
    settings: dict[str, Any] = {}
    """For a language model, its config.json, which an export gives back."""


class Published(Layer, abstract=True):
    """Stands for the block that a model's files describe."""

    weights: Annotated[str | Path, PlainValidator(lambda written: source_of(written))]
    """A name on the Hugging Face Hub, NAME@REVISION, or a folder."""
    frozen: tuple[str, ...] = ()
    """Inner layers that never train, by the names that `check` lists after this layer's: `[embeddings]`."""
    lora: PositiveInt | None = None
    """With a rank, such as 8, its weights stay as they are, and each kernel trains a small adapter."""

    @abstractmethod
    def architecture(self) -> Architecture:
        """Reads the files, and downloads them if need be."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        raise AssertionError("its block takes its place")


@dataclass(frozen=True)
class Backbone:
    """A use of a block with `weights`, or of a published model."""

    block: str
    prefix: str
    """Of the names of its weights."""
    source: Path | str
    pretrained: Pretrained | None
    """None for a model of text, and for a published one until its files have been read."""
    path: str
    place: Place | None
    reads: str | None = None
    """What the latest `input` option before it names."""
    layer: Published | None = None
    architecture: Architecture | None = None

    @property
    def asset(self) -> str:
        return f"{self.prefix[:-1]}/{ARCHITECTURE}"

    def problem(self, message: str) -> Problem:
        return Problem(message, self.place, f"{self.path}.weights")

    def described(self, asset: Callable[[str, Callable[[], bytes]], bytes]) -> Self:
        """A published model with its architecture: the one that `asset` has kept, or else its files'."""
        if not (layer := self.layer):
            return self
        stored = asset(self.asset, lambda: layer.architecture().model_dump_json().encode())
        try:
            found = Architecture.model_validate_json(stored)
        except ValueError:
            raise InputError(f"the checkpoint's /assets/{self.asset} is damaged.") from None
        source = found.source if isinstance(self.source, str) else self.source
        return replace(
            self, source=source, architecture=found, pretrained=Block.parse(found.block).pretrained
        )

    def with_statistics(self, mean: Sequence[float], std: Sequence[float]) -> Self:
        changes = {"mean": tuple(mean), "std": tuple(std)}
        return replace(self, pretrained=self.pretrained and self.pretrained.model_copy(update=changes))
