"""Sums over the ranks of a data-parallel run, and the buckets that they travel in."""

from collections.abc import Callable

from cltrain.engine.graph.composites import composite
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph, topological, with_inputs

Summing = Callable[[Array], None]
"""Replaces a flat float32 array by its sum over all ranks. Every rank gets the same calls in one order."""

# A larger bucket costs less per byte, and a smaller one leaves sooner.
BUCKET_ELEMENTS = 2**21
# Members start at multiples of this, so that kernels can write them in whole vectors.
MEMBER_ALIGNMENT = 32


def sum_over_ranks(x: Tensor) -> Tensor:
    """The sum of x over all ranks, as float32. In a program that is alone, it is x."""
    x = x.astype("float32")
    return composite("sum_over_ranks", x, [])


def _is_sum(node: Tensor) -> bool:
    return node.op == "composite" and node.attrs["name"] == "sum_over_ranks"


def _room(node: Tensor) -> int:
    return -(-node.size // MEMBER_ALIGNMENT) * MEMBER_ALIGNMENT


def _grouped(graph: Graph) -> list[list[Tensor]]:
    """In about the order in which they become ready. A sum never shares a bucket with one that it needs."""
    earlier_sums: dict[Tensor, int] = {}
    depth: dict[Tensor, int] = {}
    for node in topological(graph.values()):
        earlier_sums[node] = max((earlier_sums[x] + _is_sum(x) for x in node.inputs), default=0)
        depth[node] = max((depth[x] + 1 for x in node.inputs), default=0)
    groups: list[list[Tensor]] = []
    filled = 0
    for node in sorted(filter(_is_sum, depth), key=lambda x: (earlier_sums[x], depth[x])):
        filled += _room(node)
        if not groups or filled > BUCKET_ELEMENTS or earlier_sums[node] > earlier_sums[groups[-1][0]]:
            groups.append([])
            filled = _room(node)
        groups[-1].append(node)
    return groups


def members_of(bucket: Tensor) -> tuple[Tensor, ...]:
    return tuple(x for x in bucket.inputs if x.op == "member")


def into_buckets(graph: Graph) -> Graph:
    """Makes each sum a slice of a `bucket` node. This depends on the graph alone, so all ranks agree.

    A bucket's inputs are the bucket before it, which only fixes their order, and its members. A `member`
    passes its input through, and lies in the bucket from its `start` on.
    """
    new: dict[Tensor, Tensor] = {}

    def rebuilt(node: Tensor) -> Tensor:
        for x in topological([node], lambda x: () if x in new else x.inputs):
            if x not in new:
                new[x] = with_inputs(x, [new[source] for source in x.inputs])
        return new[node]

    before: list[Tensor] = []
    for number, sums in enumerate(_grouped(graph)):
        members, size = [], 0
        for node in sums:
            part = rebuilt(node.inputs[0])
            members.append(Tensor("member", [part], node.shape, "float32", bucket=number, start=size))
            size += _room(node)
        bucket = Tensor("bucket", [*before, *members], (size,), "float32")
        for node, member in zip(sums, members, strict=True):
            start = member.attrs["start"]
            new[node] = bucket[start : start + node.size].reshape(*node.shape)
        before = [bucket]
    return {name: rebuilt(node) for name, node in graph.items()}
