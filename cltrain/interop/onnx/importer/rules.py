"""The registry of operator rules, and the context that a rule is called with.

A rule takes a `Call`, then the node's inputs by position and its attributes by name. So a parameter
serves both the opsets in which it is an attribute and those in which it is an input, and an attribute
that a rule does not name is refused instead of being ignored.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar

from cltrain.engine.graph.dtypes import Shape
from cltrain.engine.graph.tensor import Tensor
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.dynamic_batch import DynamicBatch
from cltrain.interop.onnx.importer.graph import Node
from cltrain.interop.onnx.importer.values import Value

Rule = Callable[..., Value | list[Value]]
AnyRule = TypeVar("AnyRule", bound=Rule)
RULES: dict[str, Rule] = {}
MAX_COMPUTED = 2**28
"""How many constant values a graph may compute, beyond a few times the number that it stores."""


def operator(*kinds: str) -> Callable[[AnyRule], AnyRule]:
    def register(rule: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


@cache
def attributes_of(kind: str) -> frozenset[str]:
    return frozenset(list(inspect.signature(RULES[kind]).parameters)[1:])


@dataclass(frozen=True)
class Host:
    """Callbacks into the network around a graph. With the defaults, the graph runs in inference mode."""

    update: Callable[[str, Tensor], None] | None = None
    """Takes the next moving statistics, by `Weight.name`. With it, batch norm uses the batch's own."""
    uniform: Callable[[Shape], Tensor] | None = None
    """Draws random numbers. Without it, dropout does nothing."""
    indices: Callable[[Tensor, int], Tensor] = lambda ids, limit: ids
    """Sees the indices that come from the data, and the length that they must stay below."""


@dataclass
class Budget:
    """Limits constant folding, because a file of a few bytes can ask for any number of values."""

    left: int = MAX_COMPUTED

    def spend(self, values: int) -> None:
        self.left -= values
        if self.left < 0:
            raise ShapeError(f"the constants that the file computes are past the limit of {MAX_COMPUTED:,}")


@dataclass(frozen=True)
class Call:
    node: Node
    opset: int
    budget: Budget
    host: Host = field(default_factory=Host)
    weight_names: Mapping[str, str] = field(default_factory=dict)
    dynamic_batch: DynamicBatch | None = None

    def combines_axes(self, x: Value, axes: range) -> None:
        """Checks that the operator does not mix samples when it combines its first input along `axes`."""
        if self.dynamic_batch:
            self.dynamic_batch.check_unmixed(self.node.inputs[0], x, axes)
