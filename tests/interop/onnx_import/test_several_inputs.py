"""Files with several inputs and outputs."""

import numpy as np
import pytest

from cltrain.errors import InputError
from cltrain.interop.onnx.importer import from_skeleton, read_graph, takes_channels_first, to_skeleton
from tests.interop.onnx_import.files import draw, parsed
from tests.interop.onnx_import.running import run_model

MODEL = parsed(
    """(float[N, 2] numbers, float[N, 2, 4, 4] photo, float[N, 4, 4, 2] scan)
    => (float[N, 2] price, float[N, 2] kind) {
        pooled = MaxPool <kernel_shape = [4, 4]> (photo)
        flat = Flatten (pooled)
        price = Add (flat, numbers)
        kind = ReduceMax <axes = [1, 2], keepdims = 0> (scan)
    }""",
    13,
)


def test_all_inputs_and_outputs_are_read_in_the_files_order():
    graph = from_skeleton(to_skeleton(read_graph(MODEL)))
    assert (list(graph.inputs), graph.outputs) == (["numbers", "photo", "scan"], ("price", "kind"))
    assert [takes_channels_first(graph, name) for name in graph.inputs] == [False, True, False]


def test_named_outputs_keep_only_the_inputs_that_they_need():
    assert read_graph(MODEL, ["kind"]).only_input() == "scan"
    with pytest.raises(InputError, match="from one input, found 2: numbers, photo"):
        read_graph(MODEL, ["price"]).only_input()


def test_each_output_is_computed_from_its_inputs():
    inputs = {"numbers": draw(3, 2), "photo": draw(3, 2, 4, 4), "scan": draw(3, 4, 4, 2)}
    outputs = run_model(MODEL, inputs)
    np.testing.assert_allclose(outputs["price"], inputs["photo"].max((2, 3)) + inputs["numbers"], rtol=1e-6)
    np.testing.assert_array_equal(outputs["kind"], inputs["scan"].max((1, 2)))
