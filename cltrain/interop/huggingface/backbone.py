"""Reads the pretrained weights that a block's `weights` names."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import InputError
from cltrain.interop.huggingface import hub
from cltrain.interop.huggingface.weights import read_matching
from cltrain.nn.building.backbone import EXPECTED, Backbone
from cltrain.spec.problems import ConfigError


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
        arrays = read_matching(file, wanted, backbone.pretrained.head)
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
