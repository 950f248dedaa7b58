"""The lengths of text and the batch sizes that a server compiles. They are few, since each takes seconds."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

from cltrain.engine.graph.primitives import CONTRACTIONS
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.engine.kernels.contraction import describe
from cltrain.inference.loading import LoadedModel
from cltrain.threads import thread_count

_SIZES = (1, 4, 16, 64)
_MOST_VALUES = 2**22
_FINE_LENGTHS, _COSTLY_TOKEN_FLOPS = (16, 24, 32, 40, 48, 64, 96, 192, 384), 2e6
"""On a CPU, padding costs as much as text."""
_ENOUGH_FLOPS_A_CORE, _ENOUGH_FLOPS_A_BYTE = 5e8, 32
"""A CPU then waits neither for launches nor for the weights, so a larger batch would gain little."""


def with_shapes(model: LoadedModel) -> tuple[LoadedModel, list[list[int]]]:
    """The model with the buckets to serve it in, and the batch sizes of each."""
    pipeline, inputs = model.pipeline, model.pipeline.network.inputs
    most = min(model.batch_size, _MOST_VALUES // sum(math.prod(each.shape) for each in inputs.values()))
    sizes = [size for size in _SIZES if size <= max(most, 1)]
    if model.device.kind != "cpu":
        return model, [sizes for _ in pipeline.buckets]
    raw = {name: placeholder(name, (1, *x.shape), x.dtype) for name, x in inputs.items()}
    products = [x for x in topological(pipeline.predict(None, raw).values()) if x.op in CONTRACTIONS]
    flops = sum(describe(x).flops for x in products)
    weights = sum(x.inputs[1].nbytes for x in products)
    full = {name: each.shape[0] for name, each in inputs.items() if each.vocabulary}
    per_core = _ENOUGH_FLOPS_A_CORE * (1 if full else 4)  # With one length, a further size is one program.
    enough = max(per_core * thread_count(), _ENOUGH_FLOPS_A_BYTE * weights)
    if full and flops >= _COSTLY_TOKEN_FLOPS * sum(full.values()):
        parts = {*pipeline.bucket_parts, *(Fraction(max(full.values()), n) for n in _FINE_LENGTHS)}
        pipeline = replace(pipeline, bucket_parts=tuple(sorted(parts, reverse=True)))
    shares = [sum((full | {**x}).values()) / sum(full.values()) if full else 1 for x in pipeline.buckets]
    return replace(model, pipeline=pipeline), [
        [
            1,
            *(size for smaller, size in pairwise(sizes) if smaller * share * flops < enough),
        ]
        for share in shares
    ]
