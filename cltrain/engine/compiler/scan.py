"""Lays out the kernel of each scan as its loop reads it."""

from cltrain.engine.graph.ops import pad
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph, rewrite, topological, with_inputs
from cltrain.engine.kernels.portable.scan import tiling
from cltrain.engine.kernels.target import Target


def pack_scans(graph: Graph, target: Target) -> Graph:
    """As (panels, depth, columns of a panel), so that a panel is read in one run at every step."""

    def rule(old: Tensor, node: Tensor) -> Tensor:
        if node.op != "scan":
            return node
        (kernel, *sequences), panel = node.inputs, tiling(node, target).panel
        padded = pad(kernel, [(0, 0), (0, -kernel.shape[1] % panel)])
        panels = padded.reshape(kernel.shape[0], -1, panel).permute(1, 0, 2)
        return with_inputs(node, [Tensor("spread", [panels], panels.shape, panels.dtype), *sequences])

    return rewrite(graph, rule) if any(x.op == "scan" for x in topological(graph.values())) else graph
