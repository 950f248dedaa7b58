"""The weights and the pixel statistics of a block with `weights`, or of a `pretrained` layer."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import InputError
from cltrain.interop.huggingface.families import family_of
from cltrain.interop.huggingface.families.base import pytorch_name
from cltrain.interop.huggingface.hub import FILE, SETTINGS, Repository, read_json
from cltrain.nn.blocks import Backbone, Pretrained, expected_weights
from cltrain.nn.building.lora import is_adapter
from cltrain.spec.problems import ConfigError


def is_local(backbone: Backbone) -> bool:
    """Whether its weights can be read without a download."""
    return Repository(backbone.source).has_weights


def as_published(backbone: Backbone) -> Backbone:
    """A block, with the mean and deviation that timm's settings beside its weights give, if any."""
    with files_of(backbone) as files:
        if not files.has_weights:  # Before the weights, since having those means having all.
            with suppress(InputError):
                files.require(SETTINGS)
        _ = files.tensors
        is_lone_file = isinstance(files.source, Path) and files.source.is_file() and files.source.name != FILE
        path = None if is_lone_file else files.cached(SETTINGS)
        settings = path and read_json(path)
        if isinstance(settings, dict):
            settings = settings.get("pretrained_cfg", settings)  # Older versions of timm do not nest them.
        if not isinstance(settings, dict) or settings.keys().isdisjoint(("mean", "std")):
            return backbone
        try:
            found = Pretrained.parse({key: settings.get(key) for key in ("mean", "std")})
        except ConfigError:
            raise InputError(
                f"{path}: expected three numbers as 'mean', and three above 0 as 'std'."
            ) from None
        return backbone.with_statistics(found.mean, found.std)


def read_weights(backbone: Backbone, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """Its own among the network's weights. The files may have nothing else but a head."""
    prefix = backbone.prefix
    wanted = {
        name.removeprefix(prefix): shape
        for name, shape in shapes.items()
        if name.startswith(prefix) and not is_adapter(name)
    }
    with files_of(backbone) as files:
        if backbone.architecture:
            return {prefix + name: array for name, array in family_of(files).read(wanted).items()}
        stored = list(files.tensors.shapes)
        keys = {name: pytorch_name(re.sub(r"_(?=\d+[./])", ".", name)) for name in wanted}
        wrapper = _wrapper(stored, list(keys.values()))
        keys = {name: wrapper + key for name, key in keys.items()}
        head = backbone.pretrained and backbone.pretrained.head
        others = [key for key in stored if not (head and key.startswith(f"{wrapper}{head}."))]
        unused = [key for key in others if key not in keys.values() and "num_batches_tracked" not in key]
        return {prefix + name: array for name, array in files.tensors.read(keys, wanted, unused).items()}


@contextmanager
def files_of(backbone: Backbone) -> Iterator[Repository]:
    """Any fault in reading them is told at the config's line."""
    source = backbone.source
    try:
        if isinstance(source, Path) and source.suffix.lower() == ".onnx":
            raise InputError(f"an ONNX file is a layer of its own. Write '- onnx: {{path: {source.name}}}'.")
        if isinstance(source, Path) and not os.path.exists(source):  # noqa: PTH110
            raise InputError(f"{expected_weights(backbone.block)}, found no file {source}.")
        yield Repository(source)
    except InputError as error:
        raise ConfigError(backbone.problem(str(error))) from None


def _wrapper(stored: Sequence[str], keys: Sequence[str]) -> str:
    """What wrappers of the model have put before every name, such as DataParallel's 'module.'."""
    found = (name.removesuffix(key) for key in keys[:3] for name in stored if name.endswith(f".{key}"))
    return next((prefix for prefix in found if all(name.startswith(prefix) for name in stored)), "")
