"""A model as written, bound to the shapes of its data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.primitives import CONTRACTIONS
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.engine.kernels.contraction import describe
from cltrain.errors import ShapeError
from cltrain.nn.blocks import Block
from cltrain.nn.building.lora import factored
from cltrain.nn.building.resolver import Resolver
from cltrain.nn.building.tracing import INFERENCE, Fit, Lookup, Mode, Trace, input_key, key_of
from cltrain.nn.building.tree import COLUMNS, OUTPUT, Assets, Input, LayerRow
from cltrain.nn.kernels import hidden_kernels
from cltrain.spec.problems import ConfigError, Problem
from cltrain.threads import in_parallel

Tensors = Mapping[str, Tensor]


class Head(NamedTuple):
    key: str
    output: Tensor
    """The graph of inference, to look at and not to run."""
    layer: LayerRow
    """Its last."""


class Forward(NamedTuple):
    outputs: dict[str, Tensor]
    updates: dict[str, Tensor]
    """New values of the weights that follow the data, such as moving statistics. Empty in inference."""
    inputs: Tensors
    layers: list[tuple[LayerRow, Tensor]]
    """Each layer with its output."""
    lookups: list[Lookup]
    fits: Mapping[str, Fit]


class Network:
    """Weights are named `<layer>/<weight>`. Shapes leave out the batch."""

    def __init__(
        self,
        model: list[Any],
        blocks: Mapping[str, Block],
        inputs: Mapping[str, Input],
        widths: Mapping[str, int],
        assets: Assets | None = None,
        masks_windows: bool = True,
    ):
        """`widths` gives each head's `$outputs`, in order. Raises a ConfigError with every mistake."""
        self.inputs, self._masks_windows = inputs, masks_windows
        self.assets = Assets(dict(assets.contents), assets.sealed) if assets else Assets()
        trace = Trace(self.assets, masks_windows)
        resolver = Resolver(blocks, widths.values(), trace)
        last = resolver.resolve(model, inputs)
        self._nodes, self.backbones, self.weights = resolver.nodes, resolver.backbones, trace.weights
        self.layers = [row for row, _ in trace.layers]
        rows = {row.name: row for row in self.layers}
        self.heads = {
            name: Head(end.key, end.tensor, rows.get(end.key, self.layers[-1]))
            for name, end in zip(widths or [OUTPUT], resolver.heads.values() or [last], strict=True)
            if end
        }
        self.layer_types = trace.layer_types
        self.fitted = list(trace.fits)
        """The weights whose first values come from the training samples."""
        self.reads_ids = bool(trace.lookups)
        self._needs_full_length = trace.needs_full_length or not masks_windows
        self.warnings = [str(warning) for warning in dict.fromkeys(trace.warnings)]
        self._refuse_unread_parts(trace)

    @property
    def single(self) -> "Network":
        """One copy, where there are several for cross-validation."""
        return self

    @property
    def flops(self) -> float:
        """Of the matrix products and convolutions that predict one sample."""
        nodes = topological([head.output for head in self.heads.values()])
        products = [describe(node) for node in nodes if node.op in CONTRACTIONS]
        return sum(product.flops for product in products) / 2  # The heads were traced for two samples.

    @property
    def unfreezing_epochs(self) -> list[int]:
        """The epochs after the first in which more weights begin to train."""
        return sorted({weight.from_epoch for weight in self.weights.values()} - {1})

    def trainable_in(self, epoch: int) -> list[str]:
        return [name for name, each in self.weights.items() if each.trainable and each.from_epoch <= epoch]

    def hidden_kernels(self) -> dict[str, int]:
        """Those that train, each with the number of its axes that are inputs."""
        inputs = {
            name: placeholder(input_key(name), (2, *x.shape), x.dtype) for name, x in self.inputs.items()
        }
        return hidden_kernels(self.forward(None, inputs).outputs.values(), self.weights)

    @property
    def base(self) -> list[str]:
        """The weights that stay as they are under adapters."""
        return [name for name, weight in self.weights.items() if weight.is_base]

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: weight.shape for name, weight in self.weights.items()}

    @property
    def output_shapes(self) -> dict[str, Shape]:
        return {name: head.output.shape[1:] for name, head in self.heads.items()}

    def initial_weights(self, seed: int, given: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Nothing else calls an initializer, so one may read a file that a trained model does without."""
        values = dict(given or {})

        def first(name: str) -> Array:
            weight, generator = self.weights[name], np.random.default_rng([seed, key_of(name)])
            value = values[name] if name in values else weight.initializer(weight.shape, generator)
            return np.asarray(value, "f4", order="C")

        return dict(zip(self.weights, in_parallel(first, self.weights), strict=True))

    def forward(self, weights: Tensors | None, inputs: Tensors, mode: Mode = INFERENCE) -> Forward:
        """Without `weights`, placeholders stand in."""
        trace = Trace(self.assets, self._masks_windows, weights, mode)
        trace.start(self.inputs, inputs)
        trace.run(self._nodes)
        outputs = factored({name: trace.values[head.key] for name, head in self.heads.items()}, trace.adapted)
        return Forward(outputs, trace.updates, inputs, trace.layers, trace.lookups, trace.fits)

    def takes_lengths(self, lengths: Mapping[str, int]) -> bool:
        """Whether texts may be padded only to these lengths, by input, with the same results."""
        if self._needs_full_length:
            return False
        shapes = {name: (lengths[name],) if name in lengths else x.shape for name, x in self.inputs.items()}
        inputs = {name: placeholder(name, (2, *shapes[name]), x.dtype) for name, x in self.inputs.items()}
        trace = Trace(self.assets, given={name: placeholder(name, x) for name, x in self.shapes.items()})
        trace.start(self.inputs, inputs)
        try:
            trace.run(self._nodes)
        except (ShapeError, ConfigError):
            return False
        # What follows the length without a mask has padding that later layers would count.
        full = {row.name: row.shape for row in self.layers}
        return all(
            row.shape == full.get(row.name) or y in trace.masks or y in trace.vocabularies
            for row, y in trace.layers
        ) and all(trace.values[x.key].shape[1:] == x.output.shape[1:] for x in self.heads.values())

    def _refuse_unread_parts(self, trace: Trace) -> None:
        graph = topological([head.output for head in self.heads.values()])
        read = {node.attrs["name"] for node in graph if node.op == "input"}
        unread = [COLUMNS if x.categories else k for k, x in self.inputs.items() if input_key(k) not in read]
        if len(self.inputs) > 1 and unread:
            message = (
                f"no layer reads the input '{unread[0]}'. Start a branch with 'input: {unread[0]}' and "
                "join it with 'concat', or leave the data out with the source's 'ignore'."
            )
            raise ConfigError(Problem(message, self.layers[-1].place, "model"))
        if not set(trace.vocabularies) <= set(topological([each.ids for each in trace.lookups])):
            message = "text reaches the model as the ids of its tokens. Start it with 'embedding: 64'."
            raise ConfigError(Problem(message, self.layers[0].place, "model"))
        used = {each.prefix for each in self.backbones if any(name.startswith(each.prefix) for name in read)}
        for name in self.weights.keys() - read:  # A model may use only a backbone's early stages.
            if any(name.startswith(each.prefix) and each.prefix in used for each in self.backbones):
                self.weights[name] = replace(self.weights[name], trainable=False, from_epoch=1)
        dead = {each.layer for name, each in self.weights.items() if each.trainable and name not in read}
        if dead:
            message = "nothing reads its output, since a later 'input' skips it. Join it or remove it."
            raise ConfigError(*(Problem(message, x.place, x.path) for x in self.layers if x.name in dead))
