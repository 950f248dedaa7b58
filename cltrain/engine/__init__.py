"""Tensors, their operations, `grad` and `jit`. The engine knows nothing of YAML, layers or training.

state = open_device("auto").state()
state["x"] = numpy.ones(4)
double = jit(lambda tensors: {"x": tensors["x"] * 2}, state)
double()
state["x"]
"""

from cltrain.engine.backend import Device, Program, State
from cltrain.engine.devices import open_device
from cltrain.engine.graph.composites import (
    argmax,
    batch_norm,
    clip,
    log_softmax,
    moments,
    one_hot,
    relu,
    sigmoid,
    softmax,
    standardize,
)
from cltrain.engine.graph.gradients import grad
from cltrain.engine.graph.ops import (
    concat,
    cos,
    equal,
    erf,
    exp,
    floor,
    gather,
    iota,
    is_finite,
    log,
    log1p,
    maximum,
    minimum,
    pad,
    scatter_add,
    sin,
    sqrt,
    stop_gradient,
    tanh,
    where,
)
from cltrain.engine.graph.random import normal, uniform
from cltrain.engine.graph.resizing import resize
from cltrain.engine.graph.spatial import avg_pool, conv2d, conv2d_transpose, max_pool
from cltrain.engine.graph.tensor import Tensor, constant, full
from cltrain.engine.tracing import jit

__all__ = [
    "Device",
    "Program",
    "State",
    "Tensor",
    "argmax",
    "avg_pool",
    "batch_norm",
    "clip",
    "concat",
    "constant",
    "conv2d",
    "conv2d_transpose",
    "cos",
    "equal",
    "erf",
    "exp",
    "floor",
    "full",
    "gather",
    "grad",
    "iota",
    "is_finite",
    "jit",
    "log",
    "log1p",
    "log_softmax",
    "max_pool",
    "maximum",
    "minimum",
    "moments",
    "normal",
    "one_hot",
    "open_device",
    "pad",
    "relu",
    "resize",
    "scatter_add",
    "sigmoid",
    "sin",
    "softmax",
    "sqrt",
    "standardize",
    "stop_gradient",
    "tanh",
    "uniform",
    "where",
]
