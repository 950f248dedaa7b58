"""Configs for netcl's layer lists and model files, which come without data."""

import math
from typing import Any

from cltrain.errors import InputError
from cltrain.interop.netcl.files import NetclModel, is_model, read_layer_list, read_model
from cltrain.interop.netcl.layers import Linear, Sigmoid
from cltrain.interop.netcl.translate import TO_CHANNELS_FIRST, translate_layers
from cltrain.scaffold.base import Proposal, Request
from cltrain.spec.writer import write_text

_SAMPLE_SHAPES, _SAMPLE_CLASSES = ((28, 28, 1), (784,)), 10


def propose_for_netcl(request: Request) -> Proposal | None:
    path, suffix = request.data, request.data.suffix.lower()
    if not path.is_file() or not (suffix in (".json", ".netcl") or is_model(path)):
        return None
    if request.targets:
        raise InputError(f"--target names a table's column, but {path} is read as netcl's layers.")
    model = read_model(path) if suffix == ".netcl" or is_model(path) else read_layer_list(path)
    shape = (*model.shapes.input[1:], model.shapes.input[0])
    findings = [f"Layers: {len(model.layers)}, from netcl", f"Input: {shape} fits them"]
    outputs = next((each.out_features for each in model.layers[::-1] if isinstance(each, Linear)), None)
    if outputs is None:
        findings.append("They end without a Linear, so a layer that classifies has been added.")
    sigmoids = outputs is not None and isinstance(model.layers[-1], Sigmoid)
    entries, classes = _classifier(model, outputs, sigmoids), max(outputs or _SAMPLE_CLASSES, 2)
    if shape in _SAMPLE_SHAPES and classes == _SAMPLE_CLASSES:
        source, stand_in = "fashion_mnist_sample", "a sample of Fashion-MNIST"
        entries = ["flatten"] * (len(shape) == 1 and entries[0] != "flatten") + entries
    else:
        samples = max(2 * classes, min(1024, 2**24 // math.prod(shape)))
        options = f"shape: {list(shape)}, classes: {classes}, samples: {samples}"
        source, stand_in = f"{{random: {{{options}}}}}", "noise"
    findings.append(f"The file names no data, so data.source is {stand_in}. Put your own there.")
    lines = [
        "data:",
        f"  source: {source}    # a stand-in: put your own data here",
        "model:    # netcl's layers, for images that are channels-last",
        *map(_line, entries),
        *["loss: binary_cross_entropy"] * sigmoids,
        "train:",
        "  epochs: 10",
        *[f"  init_from: {request.path()}    # start from its weights"] * bool(model.arrays),
    ]
    return Proposal("".join(f"{line}\n" for line in lines), findings)


def _classifier(model: NetclModel, outputs: int | None, sigmoids: bool) -> list[Any]:
    """The layers, with the last one's width following the data."""
    entries = translate_layers(model)
    if outputs is None:
        entries.remove(TO_CHANNELS_FIRST)
        return [*entries, *["global_avg_pool"] * ("flatten" not in entries), {"dense": {"units": "$outputs"}}]
    if outputs > 1 + sigmoids:  # Under sigmoids, two classes would share one output.
        head = next(each for each in entries[::-1] if isinstance(each, dict) and "dense" in each)
        head["dense"]["units"] = "$outputs"
    return entries


def _line(entry: Any) -> str:
    if isinstance(entry, str):
        return f"  - {entry}"
    [(name, options)] = entry.items()
    values = {key: write_text([value]).strip()[1:-1] for key, value in options.items()}
    if len(values) == 1 and name != "batch_norm":  # The others' one option is their first.
        return f"  - {name}: {values.popitem()[1]}"
    return f"  - {name}: {{{', '.join(f'{key}: {value}' for key, value in values.items())}}}"
