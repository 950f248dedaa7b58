"""The units in which a network gives regression targets, which depend on the bounds of its output."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cltrain.data.description import Target
from cltrain.engine import Tensor
from cltrain.engine.graph.traversal import topological

Range = tuple[float, float]
UNBOUNDED: Range = (-math.inf, math.inf)
_KNOWN: dict[str, Range] = {
    "sigmoid": (0, 1),
    "softmax": (0, 1),
    "abs": (0, math.inf),
    "exp": (0, math.inf),
    "tanh": (-1, 1),
}
_JOINS: dict[str, Callable[[list[float]], float]] = {"maximum": max, "minimum": min, "add": sum}
_KEEPING = ("composite", "reshape", "permute", "broadcast", "slice", "roundable", "max", "gather")


@dataclass(frozen=True)
class Units:
    """A target is the network's output times `scale` plus `offset`, along the last axis."""

    offset: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)

    def to_target(self, output: Tensor) -> Tensor:
        return output if self == Units() else output * np.array(self.scale) + np.array(self.offset)

    def to_output(self, target: Tensor) -> Tensor:
        return target if self == Units() else (target - np.array(self.offset)) * (1 / np.array(self.scale))


def choose_units(target: Target, reach: Range) -> Units:
    """Standard deviations from the mean, unless the network's output is bounded.

    A bound is meant in the target's units: a final relu says that prices are positive, not that they are
    above the mean. Raises ValueError if the targets lie beyond it.
    """
    measured, (low, high) = target.statistics, reach
    assert measured is not None
    if reach == UNBOUNDED:
        return Units(measured.mean, measured.std)
    mean, std = target.from_stored(np.array(measured.mean)), np.array(measured.std) * target.unit
    scale = np.ones(1)
    if 0 in reach and math.isinf(high - low):
        scale = np.hypot(mean, std)
    elif target.target_is_input and target.is_bytes:
        scale, low, high = scale * 255, low * 255, high * 255
    units = Units(tuple((0 - np.array(target.shift or [0.0])) / target.unit), tuple(scale / target.unit))
    if target.shift:  # The extremes of all columns together say nothing of any one.
        measured = measured.model_copy(update={"low": mean.min(), "high": mean.max()})
    slack = 1e-6 * max(abs(measured.low), abs(measured.high))
    if measured.low < low - slack or measured.high > high + slack:
        raise ValueError(
            f"can give only values from {low:g} to {high:g}, but the targets run from {measured.low:g} to "
            f"{measured.high:g}."
        )
    return units


def output_range(output: Tensor) -> Range:
    """Bounds that hold whatever the weights are, such as a final activation's."""
    ranges: dict[Tensor, Range] = {}
    for node in topological([output]):
        ranges[node] = _range_of(node, ranges)
    return ranges[output]


def _range_of(node: Tensor, ranges: Mapping[Tensor, Range]) -> Range:
    name = node.attrs["name"] if node.op == "composite" else node.op
    if name in _KNOWN:
        return _KNOWN[name]
    if name == "full":
        return node.attrs["value"], node.attrs["value"]
    if name == "clip":
        return node.attrs["low"], node.attrs["high"]
    if name == "where":
        return _range_of_choice(node, ranges)
    if node.op in _KEEPING:
        return ranges[node.inputs[0]]
    lows, highs = [ranges[x][0] for x in node.inputs], [ranges[x][1] for x in node.inputs]
    if name in _JOINS:
        return _JOINS[name](lows), _JOINS[name](highs)
    if name == "mul" and min(lows) >= 0:
        return math.prod(lows), math.prod(highs) if all(highs) else 0
    if name == "log1p" and lows[0] >= 0:
        return math.log1p(lows[0]), math.log1p(highs[0])
    return UNBOUNDED


def _range_of_choice(node: Tensor, ranges: Mapping[Tensor, Range]) -> Range:
    """In `where(x > 0, x, 0)`, the condition bounds the x that is chosen."""
    condition, *branches = node.inputs
    compared = condition.inputs if condition.op in ("less", "less_equal") else (None, None)
    lows, highs = [], []
    for branch, (lesser, greater) in zip(branches, (compared, compared[::-1]), strict=True):
        low, high = ranges[branch]
        lows.append(max(low, ranges[lesser][0]) if lesser is not None and branch is greater else low)
        highs.append(min(high, ranges[greater][1]) if greater is not None and branch is lesser else high)
    return min(lows), max(highs)
