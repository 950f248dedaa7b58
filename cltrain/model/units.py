"""The units in which a network gives regression targets."""

import math
from collections.abc import Callable

import numpy as np

from cltrain.data.description import DataDescription
from cltrain.engine import Tensor
from cltrain.engine.graph.traversal import topological
from cltrain.nn.targets import Units

Range = tuple[float, float]
UNBOUNDED: Range = (-math.inf, math.inf)
_KNOWN: dict[str, Range] = {
    "sigmoid": (0, 1),
    "softmax": (0, 1),
    "softplus": (0, math.inf),
    "abs": (0, math.inf),
    "exp": (0, math.inf),
    "tanh": (-1, 1),
}
_JOINS: dict[str, Callable[[list[float]], float]] = {"maximum": max, "minimum": min, "add": sum}
_KEEPING = ("composite", "reshape", "permute", "broadcast", "slice", "roundable", "max", "gather")


def output_range(output: Tensor) -> Range:
    """Bounds that hold whatever the weights are, such as those of a final activation."""
    ranges: dict[Tensor, Range] = {}
    for node in topological([output]):
        ranges[node] = _range_of(node, [ranges[source] for source in node.inputs])
    return ranges[output]


def _range_of(node: Tensor, inputs: list[Range]) -> Range:
    if known := _KNOWN.get(node.attrs["name"] if node.op == "composite" else node.op):
        return known
    if node.op == "full":
        return node.attrs["value"], node.attrs["value"]
    if node.op in _KEEPING:
        return inputs[0]
    lows, highs = [low for low, _ in inputs], [high for _, high in inputs]
    if join := _JOINS.get(node.op):
        return join(lows), join(highs)
    if node.op == "mul" and min(lows) >= 0:
        return math.prod(lows), math.prod(highs) if all(highs) else 0
    return UNBOUNDED


def choose_units(description: DataDescription, reach: Range) -> Units:
    """Standard deviations from the mean, unless the network's output is bounded.

    A bound is meant in the target's units: a final relu says that prices are positive, not that they are
    above the mean. Raises ValueError if the targets lie beyond it.
    """
    measured, (low, high) = description.statistics, reach
    assert measured is not None
    if reach == UNBOUNDED:
        return Units(measured.mean, measured.std)
    if 0 in reach and math.isinf(high - low):
        units = Units(scale=tuple(np.hypot(measured.mean, measured.std).tolist()))
    elif description.target_is_input and description.input_dtype == "uint8":
        units, low, high = Units(scale=(255.0,)), low * 255, high * 255
    else:
        units = Units()
    slack = 1e-6 * max(abs(measured.low), abs(measured.high))
    if measured.low < low - slack or measured.high > high + slack:
        raise ValueError(
            f"can give only values from {low:g} to {high:g}, but the targets run from {measured.low:g} to "
            f"{measured.high:g}."
        )
    return units
