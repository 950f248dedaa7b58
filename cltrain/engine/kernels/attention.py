"""What the attention kernels of all devices share."""

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.kernel import Body, Kernel, operands_of

# Below this the scores are too few to matter.
FEWEST_KEYS = 32
STATISTICS = ("peaks", "log_totals")
"""What the output leaves for the gradients, per query. As one sum, a high peak would round the other away."""


def extra_outputs(kernel: Kernel) -> dict[str, Tensor]:
    return {root.attrs["of"]: root for root in kernel.writes if root.op == "extra_output"}


def attention_body(
    function: Function, code: str, groups_per_head: int, group_size: int, products: tuple[int, int]
) -> Body:
    """`products` counts the matrix products that are as wide as the keys, and as the values."""
    node = function.kernel.roots[0]
    makes, operands = node.attrs["makes"], operands_of(node)
    (samples, queries, heads, key_width), (_, keys, _, value_width) = operands[0].shape, operands[2].shape
    scores, seen_by_last = queries * keys, min(queries, keys)
    if node.attrs["causal"]:  # What the mask hides is no work.
        scores = queries * seen_by_last - seen_by_last * (seen_by_last - 1) // 2
    return Body(
        "attention",
        f"for the {makes}; {samples} x {heads} heads, {queries} queries, {keys} keys of width {key_width}.",
        code,
        function.parameters,
        function.helpers,
        groups=samples * heads * groups_per_head,
        group_size=group_size,
        flops=2 * samples * heads * scores * (products[0] * key_width + products[1] * value_width),
    )
