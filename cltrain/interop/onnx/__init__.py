"""ONNX, to and from the engine's graphs."""

Order = tuple[int, ...]
"""The order in which an array holds a value's axes."""


def in_order(rank: int) -> Order:
    return tuple(range(rank))
