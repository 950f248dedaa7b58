"""All that lies between a raw batch and its loss, for training, evaluation and prediction alike."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np

from cltrain.data.feeding.epochs import Lengths
from cltrain.data.samples import Arrays
from cltrain.data.schema import Schema
from cltrain.data.splits import FOLD
from cltrain.engine import State, Tensor
from cltrain.engine.graph.dtypes import HALVES, as_array
from cltrain.engine.graph.tensor import origin, placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.nn.building.tracing import INFERENCE, Lookup, Mode, input_key
from cltrain.nn.network import Forward, Network, Tensors
from cltrain.spec.problems import ConfigError, Problem
from cltrain.tasks import Task
from cltrain.tasks.objective import Objective

WEIGHTS = "weights/"
"""What a weight's name starts with, in a state and in a checkpoint."""
_VALUES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Pipeline:
    schema: Schema
    network: Network
    objective: Objective
    bucket_parts: tuple[int | Fraction, ...] = field(default=(8, 4, 2), kw_only=True)
    """What a text's length is divided by, for each shorter bucket."""

    @property
    def tasks(self) -> Mapping[str, Task]:
        return self.objective.tasks

    def forward(self, weights: Tensors | None, raw: Tensors, mode: Mode = INFERENCE) -> Forward:
        with origin("transforms"):
            inputs = self.schema.transformed(raw) | ({FOLD: raw[FOLD]} if FOLD in raw else {})
        return self.network.forward(weights, inputs, mode)

    def predict(self, weights: Tensors | None, raw: Tensors) -> dict[str, Tensor]:
        """The outputs as users get them."""
        outputs = self.forward(weights, raw).outputs
        return {name: task.predict(outputs[name]) for name, task in self.tasks.items()}

    def weights_in(self, tensors: Tensors) -> dict[str, Tensor]:
        """The weights among a state's tensors, by the network's own names."""
        return {name: tensors[WEIGHTS + name] for name in self.network.weights}

    def only(self, outputs: Iterable[str]) -> Self:
        return replace(
            self, objective=replace(self.objective, tasks={name: self.tasks[name] for name in outputs})
        )

    @cached_property
    def buckets(self) -> list[Lengths]:
        """The lengths at which it takes texts, the shortest first. The last is the whole length."""
        full = {name: each.shape[0] for name, each in self.network.inputs.items() if each.vocabulary}
        buckets: list[Lengths] = []
        for parts in self.bucket_parts:
            lengths = {name: cut for name, n in full.items() if (cut := -(-n // (8 * parts)) * 8) < n}
            if lengths and lengths not in buckets and self.network.takes_lengths(lengths):
                buckets.append(lengths)
        return [*buckets, {}]

    def lookups(self, raw: Tensors) -> list[Lookup]:
        """What the layers use as indices and may be out of range, as expressions of the inputs alone."""
        if not self.network.reads_ids:
            return []
        forward = replace(self, network=self.network.single).forward(None, raw, Mode(training=True))
        return [each for each in forward.lookups if not each.is_safe]

    def check_ids(self, inputs: Arrays, label: str) -> None:
        """Raises at the line of an embedding that would get anything but its ids. `label` names the samples.

        A kernel would clamp them in silence, so they are checked on the host.
        """
        samples = len(next(iter(inputs.values())))
        step = max(_VALUES_AT_ONCE * samples // max(each.size for each in inputs.values()), 1)
        for start in range(0, samples if self.network.reads_ids else 0, step):
            typed = {name: as_array(each[start : start + step]) for name, each in inputs.items()}
            raw = {name: placeholder(input_key(name), x.shape, dtype) for name, (x, dtype) in typed.items()}
            if not (lookups := self.lookups(raw)):
                return
            for lookup in lookups:
                ids = evaluate({"ids": lookup.ids}, {input_key(name): x for name, (x, _) in typed.items()})[
                    "ids"
                ]
                wrong = ~((ids >= 0) & (ids < lookup.limit) & (ids == np.floor(ids)))
                if wrong.any():
                    first = tuple(np.argwhere(wrong)[0])
                    raise _refusal(lookup, float(ids[first]), f"sample {start + first[0]} of {label}")


def _refusal(lookup: Lookup, value: float, sample: str) -> ConfigError:
    advice = "Ids must reach it as they are: remove the transforms or layers that change them."
    if value.is_integer() and value > 0:
        advice = "Correct the data, or train with a larger 'input_dim'."
    message = f"expected whole numbers from 0 to {lookup.limit - 1}, found {value:.8g} in {sample}. {advice}"
    return ConfigError(Problem(message, lookup.node.place, lookup.node.path))


def put_weights(state: State, weights: Arrays) -> None:
    """What the state holds in 16 bits is a frozen base, which it has already."""
    frozen = {name for name, each in state.tensors.items() if each.dtype in HALVES}
    state.update({WEIGHTS + name: array for name, array in weights.items() if WEIGHTS + name not in frozen})
