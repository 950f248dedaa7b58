"""The outputs of a frozen pretrained body, computed once for each sample and looked up in every step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from cltrain.data.feeding.epochs import bucket_of
from cltrain.data.samples import Samples
from cltrain.engine import Program, State, Tensor, gather, jit
from cltrain.engine.backend import Amp
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.experiment.pipeline import Pipeline
from cltrain.nn.building.tracing import INFERENCE, Mode
from cltrain.nn.network import Forward, Network, Tensors
from cltrain.progress import progress, stage
from cltrain.training.plan import Plan

_ROW, _TABLE, _BATCH = "frozen:row", "frozen/features/", "frozen/batch/"
_MOST_BYTES = 2**28


@dataclass(frozen=True)
class _LookingUp(Pipeline):
    tables: Tensors = field(default_factory=dict)
    """By layer, its output for each sample."""

    def forward(self, weights: Tensors | None, raw: Tensors, mode: Mode = INFERENCE) -> Forward:
        known = {layer: gather(table, raw[_ROW]) for layer, table in self.tables.items()}
        return super().forward(weights, raw, replace(mode, known=known))


class FrozenFeatures:
    """Until they have been computed, and once more layers train, steps run the whole network."""

    def __init__(self, plan: Plan, state: State, amp: Amp):
        self._plan, self._state, self._amp = plan, state, amp
        self._splits = {name: each for name, each in plan.dataset.splits.items() if name != "test"}
        self._thaw = min(plan.pipeline.network.unfreezing_epochs, default=math.inf)
        self._tables: dict[str, Tensor] = {}
        rows, whole_epochs = sum(map(len, self._splits.values())), plan.total_steps // plan.steps_per_epoch
        shapes = _frozen_outputs(plan) if min(self._thaw - 1, whole_epochs) > 1 else {}
        room = min(_MOST_BYTES, (state.device.memory_bytes or math.inf) / 8)
        self._shapes = shapes if 4 * rows * sum(map(math.prod, shapes.values())) <= room else {}

    def numbered(self, name: str) -> Samples[Array]:
        """A split, in which each sample knows its row of the features."""
        split, first = self._splits[name], 0 if name == "train" else len(self._splits["train"])
        rows = {_ROW: np.arange(first, first + len(split), dtype=np.int32)} if self._shapes else {}
        return replace(split, inputs={**split.inputs, **rows})

    def pipeline(self, epoch: int | None) -> Pipeline:
        """For this epoch, or by default for the last."""
        whole, is_frozen = (
            self._plan.pipeline,
            self._thaw == math.inf if epoch is None else epoch < self._thaw,
        )
        if not (self._tables and is_frozen):
            return whole
        return _LookingUp(whole.schema, whole.network, whole.objective, self._tables)

    def compute(self, epoch: int) -> None:
        """With the weights that the state holds, for a run that goes on with this epoch."""
        if not self._shapes or epoch >= min(self._thaw, self._plan.experiment.train.epochs + 1):
            return
        count = sum(map(len, self._splits.values()))
        tables = {name: np.empty((count, *shape), np.float32) for name, shape in self._shapes.items()}
        compiled, done = cache(self._compile), 0
        with stage("features"), progress("Computing the frozen body's features, once") as report:
            for bucket, rows in self._batches():
                compiled(bucket)()
                for layer, table in tables.items():
                    table[rows] = self._state[_BATCH + layer][: len(rows)]
                report(done := done + len(rows), count)
        self._state.update({_TABLE + layer: table for layer, table in tables.items()})
        self._tables = {layer: self._state.tensors[_TABLE + layer] for layer in tables}

    def _batches(self) -> Iterator[tuple[int, Array]]:
        """Puts each in the state in turn, and gives its bucket and its rows of the features."""
        buckets, size = self._plan.epochs.buckets, self._plan.epochs.batch_size
        for inputs in (self.numbered(name).inputs for name in self._splits):
            places = bucket_of(inputs, buckets)
            for bucket in np.unique(places).tolist():
                rows, lengths = np.flatnonzero(places == bucket), buckets[bucket]
                for taken in np.split(rows, range(size, len(rows), size)):
                    for name, values in inputs.items():
                        batch = values[np.pad(taken, (0, size - len(taken)), "edge")]
                        self._state[f"{_BATCH}{bucket}/{name}"] = (
                            batch[:, : lengths[name]] if name in lengths else batch
                        )
                    yield bucket, inputs[_ROW][taken]

    def _compile(self, bucket: int) -> Program:
        pipeline = self._plan.pipeline

        def features(tensors: Tensors) -> dict[str, Tensor]:
            raw = {name: tensors[f"{_BATCH}{bucket}/{name}"] for name in pipeline.schema.inputs}
            layers = pipeline.forward(pipeline.weights_in(tensors), raw).layers
            return {_BATCH + row.name: y for row, y in layers if row.name in self._shapes}

        return jit(features, self._state, self._amp)


def _frozen_outputs(plan: Plan) -> dict[str, Shape]:
    """By layer, the last outputs of pretrained weights that are the same in every step of the first epoch."""
    pipeline, network = plan.pipeline, plan.pipeline.network
    if not network.backbones or type(network) is not Network:  # Copies for folds have other names.
        return {}
    seed = placeholder("seed", (), "uint32")
    raw = {
        name: placeholder(f"raw:{name}", (2, *x.shape), x.dtype) for name, x in pipeline.schema.inputs.items()
    }
    forward = pipeline.forward(None, raw, Mode(True, [seed], epoch=1))
    changing = {"seed", *network.trainable_in(1), *(f"raw:{name}" for name in plan.dataset.augmentations)}
    by_batch = {y for row, y in forward.layers if any(x.startswith(f"{row.name}/") for x in forward.updates)}
    prefixes = tuple(each.prefix for each in network.backbones)
    graph, varying, costly = topological(list(forward.outputs.values())), set[Tensor](), set[Tensor]()
    for node in graph:
        name = node.attrs["name"] if node.op == "input" else ""
        if name in changing or node in by_batch or not varying.isdisjoint(node.inputs):
            varying.add(node)
        elif name.startswith(prefixes) or not costly.isdisjoint(node.inputs):
            costly.add(node)
    layers = {y: row for row, y in reversed(forward.layers) if y in costly}
    needed, found = set(forward.outputs.values()), {}
    for node in reversed(graph):
        if node in needed and node in layers:
            found[layers[node].name] = layers[node].shape
        elif node in needed:
            needed.update(node.inputs)
    reads_text = any(each.vocabulary for each in network.inputs.values())  # Then steps have several lengths.
    return {} if reads_text and any(len(shape) > 1 for shape in found.values()) else found
