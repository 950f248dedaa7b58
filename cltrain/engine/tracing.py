"""A function of tensors becomes a program on a device."""

from collections.abc import Callable, Mapping

from cltrain.engine.backend import Amp, Program, State
from cltrain.engine.compiler.precision import mix_precision
from cltrain.engine.compiler.simplify import merge_duplicates
from cltrain.engine.graph.ranks import Summing, into_buckets
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph, topological
from cltrain.errors import InputError

Step = Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]]


def with_precision(graph: Graph, amp: Amp) -> Graph:
    if amp not in ("off", "bf16", "fp16"):
        raise InputError(f"amp must be off, bf16 or fp16, found {amp!r}")
    if amp == "off":
        return graph
    # Equal tensors must be rounded alike: a gradient rule may rebuild one that the forward pass has.
    return mix_precision(merge_duplicates(graph), "bfloat16" if amp == "bf16" else "float16")


def jit(function: Step, state: State, amp: Amp = "off", *, summing: Summing | None = None) -> Program:
    """Compiles `function`, which maps the state's tensors to new values by name.

    Each call of the program reads the state as it was before the call, and then holds the new
    values. Names that the state lacks are added to it, as zeros until the first call.
    `summing` is private: it carries out the function's sums over ranks.
    """
    graph = dict(function(state.tensors))
    for node in topological(graph.values()):
        if node.op == "input":
            state.declare(node.attrs["name"], node.shape, node.dtype)
    for name, tensor in graph.items():
        state.declare(name, tensor.shape, tensor.dtype)
    return state.compile(with_precision(into_buckets(graph) if summing else graph, amp), summing)
