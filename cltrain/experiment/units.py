"""The units in which a network gives regression targets."""

import math

import numpy as np

from cltrain.data.description import DataDescription
from cltrain.nn.output_range import UNBOUNDED, Range
from cltrain.nn.targets import Units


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
