import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.compiler import channels
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.engine.reference.interpreter import evaluate
from cltrain.engine.tracing import with_precision
from tests.engine.bench_plans import H100
from tests.engine.compare import normal_arrays


@pytest.mark.parametrize(
    ("x", "size", "options"),
    [
        ((2, 12, 16, 3), (7, 7), {"strides": (2, 2), "padding": ((3, 3), (3, 3))}),
        ((2, 9, 11, 3), (3, 3), {"strides": (2, 2), "padding": ((0, 1), (0, 1))}),
        ((2, 9, 11, 1), (3, 3), {"padding": ((1, 1), (1, 1))}),
        ((1, 23, 27, 3), (11, 11), {"strides": (4, 4), "padding": ((2, 2), (2, 2))}),
        ((2, 9, 14, 13), (2, 3), {"strides": (1, 2), "dilation": (2, 2)}),
        ((2, 9, 14, 5), (3, 2), {"strides": (3, 3), "padding": ((0, 0), (4, 1))}),
    ],
)
def test_padded_channels_change_no_value(monkeypatch, x, size, options):
    monkeypatch.setattr(channels, "FEWEST_FLOPS", 0)
    arrays = normal_arrays(x=x, w=(*size, x[3], 6))
    images, kernel = (placeholder(name, array.shape) for name, array in arrays.items())
    y = e.conv2d(images, kernel, **options)
    graph = with_precision({"y": y, "dw": e.grad((y * y).sum(), [kernel])[0]}, "bf16")
    padded = channels.pad_channels(graph, H100)
    widths = [node.inputs[0].shape[3] for node in topological(padded.values()) if node.op.startswith("conv")]
    assert len(widths) == 2 and not any(width % 8 for width in widths)
    found = evaluate(padded, arrays, np.float64)
    for name, wanted in evaluate(graph, arrays, np.float64).items():
        np.testing.assert_allclose(found[name], wanted, rtol=1e-9, atol=1e-9)
