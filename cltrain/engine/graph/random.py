"""Counter-based random numbers: a pure function of the keys and the element's position."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.ops import cos, iota, log, sqrt
from cltrain.engine.graph.tensor import Tensor, full

Key = Tensor | int
Words = TypeVar("Words", Tensor, Array)


def _fold(x: Words) -> Words:
    """It is its own inverse, and distributes over xor."""
    return x ^ (x >> 16)


def _stir(x: Words) -> Words:
    x = x * 0x7FEB352D
    return (x ^ (x >> 15)) * 0x846CA68B


def _mix(x: Words) -> Words:
    """A 32-bit bijection with good avalanche; the constants are Chris Wellons's "lowbias32"."""
    return _fold(_stir(_fold(x)))


def _word(key: Key) -> Tensor:
    return key.astype("uint32") if isinstance(key, Tensor) else full((), key % 2**32, "uint32")


def _mix_key(key: Key) -> Key:
    """Numbers are hashed here: on the device, that would be a kernel to wait for."""
    return _mix(key) if isinstance(key, Tensor) else int(_mix(np.array([key % 2**32], np.uint32))[0])


def _sum(a: Key, b: Key) -> Key:
    return _word(a) + _word(b) if isinstance(a, Tensor) or isinstance(b, Tensor) else a + b


def uniform(shape: Shape, keys: Sequence[Key], first_sample: Key = 0) -> Tensor:
    """Values in [0, 1). `keys` are integers or integer scalars, such as seed, layer and step.

    Row i is row `first_sample + i` of a larger batch, so a batch can be drawn in parts.
    """
    stream: Key = 0x9E3779B9
    for key in keys:
        stream = _mix_key(_sum(_mix_key(stream), key))
    stream = _word(stream)
    counter = iota(math.prod(shape)).astype("uint32") + _word(first_sample) * math.prod(shape[1:])
    # This is mix(mix(counter + stream) ^ mix(~stream)), less the folds that cancel. The second key differs
    # from the first, or the two would cancel at position 0.
    bits = _fold(_stir(_stir(_fold(counter + stream)) ^ _stir(_fold(~stream))))
    return ((bits >> 8).astype("float32") * 2.0**-24).reshape(*shape)


def normal(shape: Shape, keys: Sequence[Key], first_sample: Key = 0) -> Tensor:
    """Standard normal values, keyed as `uniform`'s are."""
    radius, turn = (uniform(shape, [*keys, part], first_sample) for part in (0, 1))
    return sqrt(-2 * log(1 - radius)) * cos(2 * math.pi * turn)
