"""A model as written, bound to the shape of its data."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Array, DType, Shape
from cltrain.engine.graph.random import Key
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.interop.huggingface.backbone import Backbone
from cltrain.nn.blocks import Block
from cltrain.nn.building.builder import Builder
from cltrain.nn.building.trace import LayerRow, Lookup, Trace, key_of
from cltrain.nn.input_ids import NO_IDS, InputIds
from cltrain.nn.kept import Kept
from cltrain.nn.objective import final_activation
from cltrain.spec.problems import ConfigError, Problem


class Forward(NamedTuple):
    output: Tensor
    updates: dict[str, Tensor]
    """New values of the weights that follow the data, such as moving statistics. Empty in inference."""
    input: Tensor
    layers: list[tuple[LayerRow, Tensor]]
    """Each layer with its output."""


class Network:
    """Weights are named `<layer>/<weight>`. Shapes leave out the batch."""

    def __init__(
        self,
        model: list[Any],
        blocks: Mapping[str, Block],
        input_shape: Shape,
        outputs: int,
        input_dtype: DType = "float32",
        ids: InputIds = NO_IDS,
        kept: Kept | None = None,
    ):
        self.kept = Kept(dict(kept.contents), kept.sealed) if kept else Kept()
        self._ids = ids
        self._model = model
        self._blocks = blocks
        self._outputs = outputs
        self.input_shape = tuple(input_shape)
        trace = Trace()
        output, self.backbones = self._run(trace, placeholder("input", (2, *input_shape), input_dtype))
        self.given: Mapping[str, Array] = {}
        """Values that weights start from, whatever their layers say."""
        self.output_shape = output.shape[1:]
        self.ends_in = final_activation(output)
        self.weights = trace.weights
        self.layers = trace.rows
        self.reads_ids = bool(trace.lookups)
        self.warnings = [str(warning) for warning in dict.fromkeys(trace.warnings)]
        self._refuse_dead_layers(output)

    @property
    def unfreezing_epochs(self) -> list[int]:
        """The epochs after the first in which more weights begin to train."""
        return sorted({weight.from_epoch for weight in self.weights.values()} - {1})

    def trainable_in(self, epoch: int) -> list[str]:
        return [name for name, each in self.weights.items() if each.trainable and each.from_epoch <= epoch]

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: weight.shape for name, weight in self.weights.items()}

    @property
    def backbones_to_read(self) -> list[Backbone]:
        lacking = [name for name in self.weights if name not in self.given]
        return [each for each in self.backbones if any(name.startswith(each.prefix) for name in lacking)]

    def initial_weights(self, seed: int) -> dict[str, Array]:
        """Nothing else calls an initializer, so one may read a file that a trained model does without."""
        values: dict[str, Array] = {}
        for backbone in self.backbones_to_read:
            values |= backbone.read(self.shapes)
        values |= self.given
        for name, weight in self.weights.items():
            if name not in values:
                values[name] = weight.initializer(weight.shape, np.random.default_rng([seed, key_of(name)]))
        return {name: values[name].astype("f4", order="C") for name in self.weights}

    def forward(
        self,
        weights: Mapping[str, Tensor],
        x: Tensor,
        training: bool = False,
        keys: Sequence[Key] = (),
        first_sample: Key = 0,
        epoch: int | None = None,
    ) -> Forward:
        """`keys`, such as seed and step, and the batch's `first_sample` decide all random numbers.

        `epoch`, counted from 1, decides which layers are still frozen; by default only those that stay so.
        """
        trace = Trace(weights, training, keys, first_sample, epoch)
        output, _ = self._run(trace, x)
        return Forward(output, trace.updates, x, list(zip(trace.rows, trace.outputs, strict=True)))

    def lookups(self, x: Tensor) -> list[Lookup]:
        """What the layers use as indices, as expressions of the input alone."""
        trace = Trace(training=True)
        self._run(trace, x)
        return trace.lookups

    def _run(self, trace: Trace, x: Tensor) -> tuple[Tensor, list[Backbone]]:
        trace.ids, trace.kept = self._ids, self.kept
        builder = Builder(self._blocks, self._outputs, trace)
        output = builder.build(self._model, x)
        assert output is not None
        return output, builder.backbones

    def _refuse_dead_layers(self, output: Tensor) -> None:
        read = {node.attrs["name"] for node in topological([output]) if node.op == "input"}
        dead = {
            weight.layer for name, weight in self.weights.items() if weight.trainable and name not in read
        }
        message = "nothing reads its output, since a later layer's 'input' skips it. Join it or remove it."
        if dead:
            raise ConfigError(
                *(Problem(message, row.place, row.path) for row in self.layers if row.name in dead)
            )
