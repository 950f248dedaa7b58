"""The order in which an array holds a value's axes."""

Order = tuple[int, ...]


def in_order(rank: int) -> Order:
    return tuple(range(rank))
