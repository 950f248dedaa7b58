"""netcl's layers and weights as cltrain's, which are channels-last."""

from collections import Counter
from typing import Any

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.interop.netcl import layers as netcl
from cltrain.interop.netcl.files import NetclModel

TO_CHANNELS_LAST, TO_CHANNELS_FIRST = {"permute": [2, 3, 1]}, {"permute": [3, 1, 2]}
_CONV = {"filters": "out_channels", "kernel_size": "kernel_size", "strides": "stride", "padding": "pad"}
_LAYERS = {
    "Conv2d": ("conv2d", _CONV | {"dilation_rate": "dilation", "groups": "groups", "use_bias": "bias"}),
    "Linear": ("dense", {"units": "out_features", "use_bias": "bias"}),
    "BatchNorm2d": ("batch_norm", {"momentum": "momentum", "epsilon": "eps"}),
    "MaxPool2d": ("max_pool", {"pool_size": "kernel_size", "strides": "stride"}),
    "Dropout": ("dropout", {"rate": "p"}),
    "LeakyReLU": ("leaky_relu", {"negative_slope": "negative_slope"}),
}
"""By netcl's name: cltrain's, and netcl's argument for each of its options."""
_DEFAULTS = {
    "padding": 0,
    "dilation_rate": 1,
    "groups": 1,
    "use_bias": True,
    "momentum": 0.9,
    "epsilon": 1e-5,
}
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
    """cltrain's name for it, and the options that differ from cltrain's defaults."""
    kind, names = _LAYERS.get(layer.kind, (layer.kind.lower(), {}))
    options = {ours: getattr(layer, theirs) for ours, theirs in names.items()}
    if isinstance(layer, netcl.BatchNorm2d):
        options["momentum"] = min(round(1 - layer.momentum, 9), 1 - 1e-9)
    defaults = _DEFAULTS | {"strides": options.get("pool_size", 1)}
    return kind, {name: value for name, value in options.items() if value != defaults.get(name)}
