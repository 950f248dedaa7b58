"""Cross-validation and refits: copies of a network that train side by side, each on its own rows.

They are one network to all other code, so there is one step to compile, one checkpoint and one best epoch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cltrain.data.feeding.epochs import Epochs
from cltrain.data.splits import FOLD, Holdout
from cltrain.engine import Tensor, concat, equal, stop_gradient, where
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import placeholder
from cltrain.nn.building.tracing import INFERENCE, Mode
from cltrain.nn.network import Forward, Network, Tensors
from cltrain.tasks.heads import before_activation, before_members


class Folds(Network):
    """Copy `n` never trains on the rows of fold `n`. A refit is a first copy whose fold is empty."""

    def __init__(self, network: Network, holdout: Holdout):
        vars(self).update(vars(network))
        self._single, self._copies = network, range(holdout.copies)
        self._predicting = self._copies[:1] if holdout.refit else self._copies
        self._validating = self._copies[1:] if holdout.refit else self._copies
        self.weights = {weight_of(n, name): x for n in self._copies for name, x in network.weights.items()}

    @property
    def single(self) -> Network:
        return self._single

    def hidden_kernels(self) -> dict[str, int]:
        kernels = self._single.hidden_kernels()
        return {weight_of(n, name): axes for n in self._copies for name, axes in kernels.items()}

    def initial_weights(self, seed: int, given: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """What is given for the first copy starts the others too."""
        given = given or {}
        own = [name for name in given if name in self._single.weights]
        shared = {weight_of(n, name): given[name] for n in self._copies for name in own}
        return super().initial_weights(seed, {**shared, **given})

    def forward(self, weights: Tensors | None, inputs: Tensors, mode: Mode = INFERENCE) -> Forward:
        """In training the copies take the samples in turn. In inference their outputs are averaged, unless
        the input FOLD says which copy has not seen each sample."""
        weights = weights or {name: placeholder(name, shape) for name, shape in self.shapes.items()}
        count, passes = len(self._copies), dict[int, Forward]()
        for n in self._copies if mode.training else self._validating if FOLD in inputs else self._predicting:
            own, own_mode = inputs, mode
            if mode.training:
                own = {name: x.reshape(-1, count, *x.shape[1:])[:, n] for name, x in inputs.items()}
                own_mode = replace(mode, keys=[*mode.keys, n], first_sample=mode.first_sample // count)
            own_weights = {name: weights[weight_of(n, name)] for name in self._single.weights}
            passes[n] = self._single.forward(own_weights, own, own_mode)

        def join(parts: Sequence[Tensor]) -> Tensor:
            if mode.training:
                return before_members(parts, _interleaved)
            joined = parts[0]
            for n, part in zip([*passes][1:], parts[1:], strict=True):
                if FOLD in inputs:
                    joined = where(equal(inputs[FOLD], n).reshape(-1, *(1,) * (part.ndim - 1)), part, joined)
                else:
                    joined = joined + part
            return joined if FOLD in inputs or not parts[1:] else joined * (1 / len(parts))

        first = next(iter(passes.values()))
        return first._replace(
            outputs={
                k: before_activation([x.outputs[k] for x in passes.values()], join) for k in first.outputs
            },
            updates={weight_of(n, name): x for n, each in passes.items() for name, x in each.updates.items()},
            inputs=inputs,
        )


def weight_of(copy: int, name: str) -> str:
    layer, _, own = name.rpartition("/")
    return f"{layer}/fold{copy + 1}/{own}" if copy else name


def _interleaved(parts: Sequence[Tensor]) -> Tensor:
    """A loss averages over all copies, so the gradient is scaled back to what each would get alone."""
    joined = concat([each[:, None] for each in parts], 1).reshape(-1, *parts[0].shape[1:])
    return stop_gradient(joined) + (joined - stop_gradient(joined)) * len(parts)


def side_by_side(folds: Array, copies: int, epochs_of: Callable[[Array, int], Epochs]) -> Epochs:
    """Batches that hold one for each copy. `epochs_of` is given a copy's rows and its number."""
    rows = [np.flatnonzero(folds != n).astype(np.int32) for n in range(copies)]
    own = [epochs_of(each, n) for n, each in enumerate(rows)]
    size, batches = min(each.batch_size for each in own), max(each.batches for each in own)

    def order(epoch: int) -> Array:
        taken = [np.resize(x[each.order(epoch)], batches * size) for x, each in zip(rows, own, strict=True)]
        return np.stack(taken, 1).reshape(-1)

    return Epochs(size * copies, batches, order)
