"""What the compiler asks a generator for, and what it gets back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from cltrain.engine.graph.dtypes import DType, Shape
from cltrain.engine.graph.primitives import CONTRACTIONS
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.schedule import Schedule

Buffer = str | Tensor
"""An array of the state by its name, or a constant or temporary by its tensor."""
Family = Literal["map", "reduce", "contraction", "scatter", "attention", "scan", "bucket"]
"""A bucket has no code: the host sums it over the ranks."""

# Column sums of a contraction's epilogue, one row per tile. Inputs: the summand and the contraction.
TILE_SUMS = frozenset({"tile_sum", "tile_deviation"})
# An `extra_output` is made by the kernel of its input.
_MAIN_LOOPS = CONTRACTIONS | TILE_SUMS | {"scatter", "attention", "scan", "extra_output"}


def expression_inputs(node: Tensor) -> tuple[Tensor, ...]:
    """The inputs whose values the node needs."""
    return node.inputs[:1] if node.op in TILE_SUMS else node.inputs


def operands_of(node: Tensor) -> tuple[Tensor, ...]:
    """The inputs that a main loop copies as they are stored, and so reads through plain views only."""
    if node.op == "attention":
        return node.inputs[: 3 if node.attrs["makes"] == "output" else 4]
    return node.inputs if node.op in CONTRACTIONS else ()


def needs_loop(node: Tensor) -> bool:
    """Whether a reduction gets a loop of its own. Short ones, such as pooling, are unrolled in place."""
    if node.op not in ("sum", "max", "deviation"):
        return False
    outer, length, inner = node.inputs[0].shape
    few_results = outer == 1 and inner <= 4096
    return length > (4 if inner == 1 or few_results else 32)


def is_anchor(node: Tensor) -> bool:
    """Whether the node is computed by a kernel's main loop, and so cannot be part of an expression."""
    return node.op in _MAIN_LOOPS or needs_loop(node)


@dataclass(eq=False)
class Kernel:
    """Tensors that are computed together."""

    family: Family
    domain: Shape
    """(outer, length, inner) for a reduction; else (elements,)."""
    level: int
    """Every kernel that this one needs has a lower level."""
    roots: list[Tensor] = field(default_factory=list)
    """In dependency order. A contraction comes first."""
    reads: dict[Tensor, None] = field(default_factory=dict)
    """The stored tensors that it loads, as an ordered set."""
    writes: list[Tensor] = field(default_factory=list)
    """The roots that are needed outside it."""
    needs: dict[Kernel, None] = field(default_factory=dict)
    schedule: Schedule | None = None
    """In place of its contraction's."""
    overwrites: dict[Tensor, Tensor] = field(default_factory=dict)
    """The results that are stored in an operand's buffer, with that operand."""

    def buffer_of(self, node: Tensor) -> Buffer:
        return node.attrs["name"] if node.op in ("input", "write") else self.overwrites.get(node, node)


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: DType
    written: bool


@dataclass
class Body:
    """A kernel as a C function of (parameters..., group, item, scratch), for a launch to call."""

    name: str
    summary: str
    code: str
    parameters: dict[Buffer, Parameter]
    helpers: dict[str, str]
    groups: int
    group_size: int
    local_bytes: int = 0
    flops: int = 0
    """Of its matrix products."""
    resident: int = 8
    """About how many of its groups fit a compute unit at once."""
    may_chain: bool = True
    """The copy engine would not see what an earlier stage of its own launch wrote."""
    origins: tuple[str, ...] = ()
    bytes_moved: int = 0
    attribute: str = ""
    """One that the kernel of its launch must have."""

    def renamed(self, names: Mapping[Buffer, Buffer]) -> Body:
        return replace(self, parameters={names.get(x, x): each for x, each in self.parameters.items()})
