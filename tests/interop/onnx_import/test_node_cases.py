"""The onnx package's own cases, for every operator that is claimed."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from cltrain.interop.onnx.importer.running import RULES
from tests.interop.onnx_import.running import run_model

DOCS = Path(__file__).parents[3] / "docs" / "import.md"
NUMBERS = (f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))
TYPES = {getattr(onnx.TensorProto, x) for x in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "BOOL", *NUMBERS)}
# The last one counts the overhang of ceil_mode, and onnxruntime does not.
LEFT_OUT = "convtranspose_3d|argmax_2d|training_mode|training_dropout(_default)?(_mask)?$|1_ceil_mode_is_True"
LEFT_OUT += "|bitwise_not_3d"  # On uint16.
# These operators' inputs decide shapes, from this place on, and so must be constants.
CONSTANT_FROM = {"Range": 0, "ConstantOfShape": 0, "Resize": 1, "Upsample": 1, "Pad": 1}


def array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def loaded(case):
    """Older releases of onnx keep the cases in files."""
    if case.model is not None:
        return case.model, *case.data_sets[0]
    folder = Path(case.model_dir)
    values = (
        [onnx.load_tensor(file) for file in sorted(folder.glob(f"test_data_set_0/{side}_*.pb"))]
        for side in ("input", "output")
    )
    return onnx.load(folder / "model.onnx"), *values


@pytest.fixture(scope="module")
def cases():
    """By name: those of one claimed operator on floats, integers and booleans."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = load_model_tests(kind="node")
    found = {}
    for case in every:
        model = case.model or onnx.load(Path(case.model_dir) / "model.onnx")
        types = {each.type.tensor_type.elem_type for each in (*model.graph.input, *model.graph.output)}
        nodes = model.graph.node
        if len(nodes) == 1 and nodes[0].op_type in RULES and types <= TYPES and "_expanded" not in case.name:
            model, inputs, outputs = loaded(case)
            found[case.name] = model, [array(x) for x in inputs], [array(y) for y in outputs], case.rtol
    return found


@pytest.fixture(scope="module")
def claimed(cases):
    def is_left_out(name, inputs, outputs):
        is_empty = any(not each.size for each in (*inputs[:1], *outputs))
        return is_empty or re.search(LEFT_OUT, name)

    return {name: case for name, case in cases.items() if not is_left_out(name, *case[1:3])}


def check(name, case, device=None):
    original, inputs, outputs, rtol = case
    model, fed = onnx.ModelProto.FromString(original.SerializeToString()), {}
    model.opset_import[0].version = max(model.opset_import[0].version, 9)
    kind = model.graph.node[0].op_type
    for place, (declared, x) in enumerate(zip(model.graph.input, inputs, strict=True)):
        decides_shape = place and x.dtype == np.int64 and inputs[0].dtype != np.int64 and kind != "Gather"
        if decides_shape or place >= CONSTANT_FROM.get(kind, len(inputs)):
            model.graph.initializer.append(onnx.numpy_helper.from_array(x, declared.name))
        else:
            fed[declared.name] = x.astype("f4") if x.dtype.name == "bfloat16" else x
    for found, expected in zip(run_model(model, fed, device=device).values(), outputs, strict=True):
        assert found.shape == expected.shape, name
        if expected.dtype.name == "bfloat16":  # It has eight bits, and the reference rounds at every step.
            expected, rtol = expected.astype("f4"), 2**-6
        np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-5, err_msg=name)


@pytest.mark.slow
def test_every_case_passes(claimed):
    assert {case[0].graph.node[0].op_type for case in claimed.values()} == set(RULES)
    failures = []
    for name, case in claimed.items():
        try:
            check(name, case)
        except Exception as error:
            failures.append(f"{name}: {error}")
    assert not failures


def test_the_docs_list_the_operators_and_count_the_cases(cases, claimed):
    text = DOCS.read_text()
    table = text.partition("## Operators")[2].partition("\n\n#")[0]
    assert {
        word for row in re.findall(r"^\|.*\|(.*)\|$", table, re.M)[2:] for word in re.findall(r"\w+", row)
    } == set(RULES)
    if f"onnx {onnx.__version__}" in text:
        assert f"{len(claimed)} of the {len(cases)} cases" in " ".join(text.split())


def largest_of_each(claimed):
    by_size = sorted(claimed.items(), key=lambda item: item[1][2][0].size)
    return {case[0].graph.node[0].op_type: (name, case) for name, case in by_size}


def test_a_sample_passes_on_the_device(claimed, device):
    chosen = largest_of_each(claimed)
    for kind in ("ConvTranspose", "LRN", "Pad", "Round"):
        check(*chosen[kind], device)


@pytest.mark.slow
def test_a_case_of_each_operator_passes_on_the_device(claimed, device):
    for name, case in largest_of_each(claimed).values():
        check(name, case, device)
