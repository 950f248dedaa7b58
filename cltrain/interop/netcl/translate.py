"""netcl's layers and weights as cltrain's, which are channels-last."""

from collections import Counter
from typing import Any

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.interop.netcl import layers as netcl
from cltrain.interop.netcl.files import NetclModel

TO_CHANNELS_LAST, TO_CHANNELS_FIRST = {"permute": [2, 3, 1]}, {"permute": [3, 1, 2]}
_WEIGHTS = {"weight": "kernel", "running_mean": "moving_mean", "running_var": "moving_variance"}


def translate_layers(model: NetclModel) -> list[Any]:
    """Entries for a config's `model`. They take images channels-last, and give netcl's outputs."""
    entries: list[Any] = [
        {name: options} if options else name for name, options in map(_translate, model.layers)
    ]
    if not any(isinstance(layer, netcl.Linear) for layer in model.layers):
        entries.insert(entries.index("flatten") if "flatten" in entries else len(entries), TO_CHANNELS_FIRST)
    return entries


def translate_weights(model: NetclModel) -> dict[str, Array]:
    """The weights, under the names that the entries of `translate_layers` get."""
    weights, counts = {}, Counter[str]()
    for index, layer in enumerate(model.layers):
        kind, _ = _translate(layer)
        counts[kind] += 1
        for name in layer.arrays:
            array = model.arrays[f"{index}:{name}"]
            if name == "weight" and kind == "conv2d":
                array = array.transpose(2, 3, 1, 0)
            elif name == "weight" and counts[kind] == 1:
                # Its rows follow Flatten's order, in which the channel changes slowest and not fastest.
                by_channel = array.reshape(model.shapes.flattened_channels, -1, array.shape[1])
                array = by_channel.swapaxes(0, 1).reshape(array.shape)
            weights[f"{kind}_{counts[kind]}/{_WEIGHTS.get(name, name)}"] = np.ascontiguousarray(array)
    return weights


def _translate(layer: netcl.NetclLayer) -> tuple[str, dict[str, Any]]:
    match layer:
        case netcl.Conv2d():
            return "conv2d", {"filters": layer.out_channels, "kernel_size": layer.kernel_size} | _non_default(
                strides=(layer.stride, 1),
                padding=(layer.pad, 0),
                dilation_rate=(layer.dilation, 1),
                groups=(layer.groups, 1),
                use_bias=(layer.bias, True),
            )
        case netcl.Linear():
            return "dense", {"units": layer.out_features} | _non_default(use_bias=(layer.bias, True))
        case netcl.BatchNorm2d():
            momentum = min(round(1 - layer.momentum, 9), 1 - 1e-9)
            return "batch_norm", _non_default(momentum=(momentum, 0.9), epsilon=(layer.eps, 1e-5))
        case netcl.MaxPool2d():
            return "max_pool", {"pool_size": layer.kernel_size} | _non_default(
                strides=(layer.stride, layer.kernel_size)
            )
        case netcl.Dropout():
            return "dropout", {"rate": layer.p}
        case netcl.LeakyReLU():
            return "leaky_relu", {"negative_slope": layer.negative_slope}
    return layer.kind.lower(), {}


def _non_default(**options: tuple[Any, Any]) -> dict[str, Any]:
    """Takes pairs of (value, cltrain's default), and keeps the values that differ."""
    return {name: value for name, (value, default) in options.items() if value != default}
