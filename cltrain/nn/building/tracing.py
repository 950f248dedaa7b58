"""One pass through a tree of layers, which builds its graph."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cltrain.engine import Tensor, iota, uniform, where
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.random import Key
from cltrain.engine.graph.tensor import origin, placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.errors import ShapeError
from cltrain.nn.building import lora
from cltrain.nn.building.decoding import Decoding
from cltrain.nn.building.tree import Assets, Input, LayerRow, Node, Weight
from cltrain.nn.constants import LITERALS, Constants
from cltrain.nn.initializers import Draw, Initializer
from cltrain.nn.layer import History, Layer, Scope
from cltrain.spec.problems import Problem

RunBranch = Callable[[Node, str, Tensor], Tensor]


@dataclass(frozen=True)
class Mode:
    """What sets a training step apart from inference, which is the default."""

    training: bool = False
    keys: Sequence[Key] = ()
    """With the batch's `first_sample`, these decide all random numbers: the seed and the step, say."""
    first_sample: Key = 0
    epoch: int | None = None
    """Counted from 1, it decides which layers are still frozen. By default only those that stay so are."""
    constants: Constants = LITERALS
    known: Mapping[str, Tensor] = field(default_factory=dict)
    """By layer, outputs that were computed earlier. They take the place of its own."""
    decoding: Decoding | None = None
    is_merged: bool = False
    """Whether the kernels have their adapters added already."""


INFERENCE = Mode()


class Lookup(NamedTuple):
    """Values from the data that a layer uses as indices."""

    ids: Tensor
    limit: int
    node: Node
    is_safe: bool
    """Whether they are tokens that cannot pass the limit."""


class Fit(NamedTuple):
    """How a weight follows from the values that a tensor has for the training samples."""

    input: Tensor
    function: Callable[[Array], Array]


def key_of(name: str) -> int:
    """Randomness is keyed by name, so that adding a layer leaves the others' numbers as they were."""
    return zlib.crc32(name.encode())


def input_key(name: str) -> str:
    return f"input:{name}"


@dataclass
class Trace:
    assets: Assets = field(default_factory=Assets)
    masks_windows: bool = True
    given: Mapping[str, Tensor] | None = None
    """The weights by name. Without them, placeholders stand in."""
    mode: Mode = INFERENCE
    values: dict[str, Tensor] = field(default_factory=dict)
    vocabularies: dict[Tensor, int] = field(default_factory=dict)
    histories: dict[Tensor, History | None] = field(default_factory=dict)
    quantiles: dict[Tensor, Mapping[int, tuple[float, ...]]] = field(default_factory=dict)
    masks: dict[Tensor, Tensor] = field(default_factory=dict)
    lookups: list[Lookup] = field(default_factory=list)
    weights: dict[str, Weight] = field(default_factory=dict)
    fits: dict[str, Fit] = field(default_factory=dict)
    updates: dict[str, Tensor] = field(default_factory=dict)
    layers: list[tuple[LayerRow, Tensor]] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    layer_types: set[type[Layer]] = field(default_factory=set)
    needs_full_length: bool = False
    corpus: str | None = None
    positions: Tensor | None = None
    adapted: dict[Tensor, lora.Adapted] = field(default_factory=dict)

    def start(self, inputs: Mapping[str, Input], tensors: Mapping[str, Tensor]) -> None:
        for name, about in inputs.items():
            x = self._unpacked(tensors[name], about) if about.corpus else tensors[name]
            self.values[input_key(name)], self.histories[x] = x, about.history
            if about.quantiles is not None:
                self.quantiles[x] = about.quantiles
            if about.vocabulary:
                self.vocabularies[x] = about.vocabulary

    def _unpacked(self, ids: Tensor, about: Input) -> Tensor:
        self.corpus, self.needs_full_length, steps = about.corpus, True, iota(ids.shape[1])
        if self.mode.decoding:
            self.positions = self.mode.decoding.positions[None]
        elif about.corpus == "packed":
            self.positions = steps - where((ids <= 0)[:, None] & (steps <= steps[:, None]), steps, 0).max(2)
            return abs(ids)
        return ids

    def run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.values[node.name] = self.apply(node, self.values[node.source], self._run_branch)

    def apply(self, node: Node, x: Tensor, run_branch: RunBranch) -> Tensor:
        mask, scope = self.masks.get(x), LayerScope(self, node, run_branch)
        with origin(f"{node.path.split(' ')[0]} {node.name if node.is_nested else node.layer.type_name}"):
            # A layer that mixes positions gets zeros for padding, whether or not it knows of masks.
            mixes = not (node.layer.keeps_mask or node.layer.nested)
            y = node.layer.build(scope, self.zeroed(x) if mixes else x)
        if (mixes and not node.layer.is_pointwise) or y.shape[:2] != x.shape[:2]:
            scope.looks_ahead()
        if y not in self.masks and y is not x:
            if node.layer.keeps_mask:
                scope.with_mask(y, mask)
            elif (mask is not None and not scope.read_mask) or x in self.vocabularies:
                self.needs_full_length = True
        row = LayerRow(node.name, node.layer.type_name, y.shape[1:], scope.size, node.path, node.place)
        self.layers.append((row, y))
        self.layer_types.add(type(node.layer))
        return self.mode.known.get(node.name, y)

    def zeroed(self, x: Tensor) -> Tensor:
        if x not in self.masks or not self.masks_windows:
            return x
        y = where(self.masks[x][..., None], x, 0)
        self.masks[y] = self.masks[x]
        return y

    def _run_branch(self, node: Node, option: str, x: Tensor) -> Tensor:
        branch = node.branches[option]
        self.values[branch.start] = x
        self.run(branch.nodes)
        return self.values[branch.result]


class LayerScope(Scope):
    def __init__(self, trace: Trace, node: Node, run_branch: RunBranch):
        self._trace, self._node, self._run_branch, mode = trace, node, run_branch, trace.mode
        self.training, self.constant = mode.training, mode.constants
        self.frozen = node.from_epoch == math.inf if mode.epoch is None else node.from_epoch > mode.epoch
        self.frozen, self.in_corpus = self.frozen or bool(node.lora), bool(trace.corpus)
        self.training &= not (self.frozen and node.is_published)
        self.full_shape = node.input_shape
        self.size = self._draws = 0
        self.read_mask = False

    def weight(
        self, name: str, shape: Shape, initializer: Draw | str, trainable: bool = True, inputs: int = -1
    ) -> Tensor:
        rank, rows, columns = self._node.lora, math.prod(shape[:inputs]), math.prod(shape[inputs:])
        kernel = self._weight(name, shape, initializer, trainable and not rank, bool(rank), inputs)
        if not (rank and name.endswith("kernel") and rank < min(rows, columns)) or self._trace.mode.is_merged:
            return kernel
        a = self._weight(name + lora.A, (rows, rank), lora.first_a, True)
        adapted = lora.Adapted(kernel, a, self._weight(name + lora.B, (rank, columns), "zeros", True))
        self._trace.adapted[merged := adapted.merged()] = adapted
        return merged

    def fitted(self, name: str, shape: Shape, x: Tensor, fit: Callable[[Array], Array]) -> Tensor:
        if self._node.owner == self._node.name:
            if self._depends_on_weights(x):
                raise ShapeError("it is fitted to the data, so no layer with weights may come before it")
            self._trace.fits[f"{self._node.name}/{name}"] = Fit(x, fit)
        return self._weight(name, shape, "zeros", False)

    def _depends_on_weights(self, x: Tensor) -> bool:
        return any(
            each.op == "input" and each.attrs["name"] in self._trace.weights for each in topological([x])
        )

    def _weight(
        self,
        name: str,
        shape: Shape,
        initializer: Draw | str,
        trainable: bool,
        is_base: bool = False,
        inputs: int = -1,
    ) -> Tensor:
        trace, node, key = self._trace, self._node, f"{self._node.owner}/{name}"
        if node.owner == node.name:
            draw = Initializer.parse(initializer) if isinstance(initializer, str) else initializer
            trains = trainable and node.from_epoch < math.inf
            trace.weights[key] = Weight(
                node.name, shape, draw, trains, int(node.from_epoch) if trains else 1, is_base, inputs
            )
            self.size += math.prod(shape)
        elif key not in trace.weights or trace.weights[key].shape != shape:
            found = f"one of {trace.weights[key].shape}" if key in trace.weights else "none"
            raise ShapeError(f"it needs a weight '{name}' of the shape {shape}, but {node.owner} has {found}")
        if trace.given is None:
            return placeholder(key, shape)
        if key not in trace.given or trace.given[key].shape != shape:
            found = str(trace.given[key].shape) if key in trace.given else "none"
            raise ShapeError(f"expected a weight '{key}' of shape {shape}, found {found}")
        # Each use of a shared layer moves its statistics on from where the last one left them.
        return trace.updates.get(key, trace.given[key]).astype("float32")

    def update(self, name: str, value: Tensor) -> None:
        self._trace.updates[f"{self._node.owner}/{name}"] = value

    def asset(self, name: str, read: Callable[[], bytes]) -> bytes:
        return self._trace.assets.get(f"{self._node.owner}/{name}", read)

    def uniform(self, shape: Shape) -> Tensor:
        self._draws += 1
        mode = self._trace.mode
        return uniform(shape, [key_of(f"{self._node.name}/{self._draws}"), *mode.keys], mode.first_sample)

    def output(self, name: str) -> Tensor:
        x = self._trace.values[self._node.reads[name]]
        return x if self._node.layer.keeps_mask else self._trace.zeroed(x)

    def publish(self, name: str, x: Tensor) -> None:
        self._trace.values[f"{self._node.name}.{name}"] = x

    def vocabulary(self, x: Tensor) -> int | None:
        known = self._trace.vocabularies
        return max((known[each] for each in topological([x]) if each in known), default=None)

    def history(self, x: Tensor) -> History | None:
        return self._trace.histories.get(x)

    def quantiles(self, x: Tensor) -> Mapping[int, tuple[float, ...]] | None:
        known = self._trace.quantiles
        if any(y is x and row.type_name == "category_embedding" for row, y in self._trace.layers):
            return next(iter(known.values()), {})  # The vectors follow the numbers.
        return known.get(x)

    def positions(self) -> Tensor | None:
        return self._trace.positions

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor | None:
        decoding = self._trace.mode.decoding
        return decoding.attend(self._node.name, queries, keys, values) if decoding else None

    def looks_ahead(self, advice: str = "") -> None:
        if self.in_corpus:
            usual = "Only causal attention may mix a language model's positions"
            raise ShapeError(f"it could show a token the later ones that it must predict. {advice or usual}")

    def fix_length(self) -> None:
        self._trace.needs_full_length = True

    def mask(self, x: Tensor) -> Tensor | None:
        self.read_mask = True
        return self._trace.masks.get(x)

    def optional_mask(self, x: Tensor) -> Tensor | None:
        return self.mask(x) if self._trace.masks_windows else None

    def with_mask(self, x: Tensor, mask: Tensor | None) -> Tensor:
        if mask is not None:
            self._trace.masks[x] = mask.broadcast_to(x.shape[:-1])
        return x

    def indices(self, x: Tensor, limit: int) -> Tensor:
        if self._depends_on_weights(x):
            raise ShapeError("expected ids from the data, found values that depend on weights")
        self._trace.lookups.append(
            Lookup(x, limit, self._node, self._trace.vocabularies.get(x, math.inf) <= limit)
        )
        return x.astype("int32")

    def run(self, option: str, x: Tensor) -> Tensor:
        return self._run_branch(self._node, option, x)

    def apply(self, layer: Layer, x: Tensor, name: str) -> Tensor:
        node = self._node
        path, owner = f"{node.name}.{name}", f"{node.owner}.{name}"
        part = replace(node, name=path, owner=owner, layer=layer, is_nested=True, input_shape=None)
        return self._trace.apply(part, x, self._run_branch)

    def warn(self, message: str) -> None:
        self._trace.warnings.append(Problem(message, self._node.place, self._node.path))
