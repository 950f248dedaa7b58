"""A family of models: which stock blocks its config asks for, and what its files call their weights."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import InputError
from cltrain.interop.huggingface.hub import Repository
from cltrain.interop.huggingface.preprocessing import Scaling, read_scaling
from cltrain.nn.blocks import Architecture
from cltrain.nn.stock import parts_used_by

Layers = list[Any]
Names = Mapping[str, str | Callable[[re.Match[str]], str]]
Count = Annotated[int, Field(ge=1, le=2**24)]
Depth = Annotated[int, Field(ge=1, le=200)]
Rate = Annotated[float, Field(ge=0, lt=1)]

_IN_PYTORCH = {
    **dict.fromkeys(("kernel", "gamma", "embeddings"), "weight"),
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_BY_TANH = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")
Activation = Annotated[
    Literal["gelu", "relu", "silu", "swish", "gelu_new", "gelu_fast", "gelu_pytorch_tanh"],
    AfterValidator(lambda name: {"gelu": {"approximate": True}} if name in _BY_TANH else name),
]
"""transformers' name, which becomes our layer."""


def pytorch_name(weight: str) -> str:
    """bn1/gamma is bn1.weight."""
    layer, _, own = weight.rpartition("/")
    return f"{layer}.{_IN_PYTORCH.get(own, own)}".replace("/", ".")


class Family(ABC):
    title: ClassVar[str]
    kinds: ClassVar[str]
    """A pattern for transformers' `model_type`, or for `timm/` and timm's `architecture`."""
    names: ClassVar[Names] = {}
    """Patterns that turn our weights' names into the files', in order. `layer_0` is `layer.0` by then."""
    wrapper: ClassVar[str] = ""
    """What a model with a head puts before the names of its body's tensors."""
    spare: ClassVar[str] = "classifier"
    """A pattern for the start of the tensors' names that the body does without."""
    has_class_token: ClassVar[bool] = False

    def __init__(self, files: Repository, kind: str):
        self.files, self.kind = files, kind

    @abstractmethod
    def body(self) -> Layers:
        """Its layers as a config would list them."""

    def head(self, classes: int) -> Layers:
        """The layers of its classifier, which follow the body."""
        return ["global_avg_pool", dense(classes, "classifier")]

    def stages(self) -> Sequence[str]:
        """The names of the layers that end at 1/4 to 1/32 of the image's size."""
        return ()

    @property
    def most_tokens(self) -> int | None:
        """None for a model of images."""
        return None

    @cached_property
    def scaling(self) -> Scaling:
        name = "config.json" if self.kind.startswith("timm/") else "preprocessor_config.json"
        if not (scaling := read_scaling(self.files.require(name))):
            raise InputError(f"the {name} of {self.files.source} does not say how pixels are scaled.")
        if scaling.bgr:
            raise InputError(f"{self.files.source} takes its colours as BGR, which cltrain does not give.")
        return scaling

    @property
    def statistics(self) -> dict[str, list[float]]:
        """The `mean` and `std` of each colour, for pixels from 0 to 1."""
        found = {"mean": self.scaling.mean, "std": self.scaling.std}
        return {key: [round(x / 255, 9) for x in (each * 3)[:3]] for key, each in found.items()}

    def architecture(self, head: Sequence[Any] = ()) -> Architecture:
        layers = [*self.body(), *head]
        offers = {f"stage{number}": name for number, name in enumerate(self.stages(), 1)}
        block: dict[str, Any] = {"layers": layers, "offers": offers}
        if self.most_tokens is None:
            block["pretrained"] = self.statistics
        return Architecture(
            source=self.files.pinned, block=block, parts=parts_used_by(layers), most_tokens=self.most_tokens
        )

    def shape(self, key: str) -> Shape:
        """Of a tensor in the files, for what timm's config does not say."""
        if len(shape := self.files.tensors.shapes.get(key, ())) < 2:
            raise InputError(f"the weights of {self.files.source} lack the kernel {key} of a {self.title}.")
        return shape

    def count(self, key: str) -> int:
        """How many numbered modules the files have, where `{}` in the key stands for the number."""
        stored, found = self.files.tensors.shapes, 0
        while any(name.startswith(key.format(found)) for name in stored):
            found += 1
        return found

    @classmethod
    def key(cls, weight: str) -> str:
        """The name of a weight's tensor, without the wrapper."""
        key = re.sub(r"_(?=\d)|(?<=\d)_", ".", pytorch_name(weight))
        for pattern, replacement in cls.names.items():
            key = re.sub(pattern, replacement, key)
        return key

    def read(self, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        keys, unused = self.match(list(shapes))
        return self.files.tensors.read(keys, shapes, unused)

    def match(self, weights: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        """By weight, its tensor's name; and the tensors that are left, but should not be."""
        stored = {self._plain(key): key for key in self.files.tensors.shapes}
        keys = {weight: stored.get(key := self.key(weight), key) for weight in weights}
        stored = {plain: key for plain, key in stored.items() if key not in keys.values()}
        is_wrapped = self.wrapper and any(key.startswith(self.wrapper) for key in keys.values())
        return keys, [
            key
            for plain, key in stored.items()
            if not re.match(f"{self.spare}|.*num_batches_tracked", plain)
            and (key.startswith(self.wrapper) or not is_wrapped)
        ]

    def _plain(self, key: str) -> str:
        """The oldest files have TensorFlow's names for layer norm."""
        key = key.removeprefix(self.wrapper)
        return key.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


def dense(units: int, name: str, activation: str | None = None) -> dict[str, Any]:
    return {"dense": {"units": units, "activation": activation, "name": name}}
