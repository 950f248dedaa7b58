"""DLPrimitives's operator tests (Artyom Beilis, MIT), whose values were made with PyTorch.

All cases run on NumPy. On the device runs one for each operator, or with CLTRAIN_TEST_ALL=1 all of them.
"""

import gzip
import json
import os

import numpy as np
import pytest

from cltrain import engine as e
from cltrain.nn.building.tree import Input
from cltrain.nn.network import Network
from tests.catalogue.running import assert_close, run

COUNTS = {
    "abs": 1,
    "activation": 5,
    "concat": 14,
    "global_pooling": 8,
    "hardtanh": 2,
    "inner_product": 14,
    "interpolation": 44,
    "log_softmax": 48,
    "mse_loss": 9,
    "nll_loss": 120,
    "param": 1,
    "pooling2d": 48,
    "reduction": 128,
    "slice": 7,
    "softmax": 48,
    "softmax_loss": 40,
    "threshold": 2,
}


def layer(kind, x, weights=None, **options):
    network = Network([{kind: {"name": "it", **options}}], {}, {"input": Input(x.shape[1:])}, {"output": 1})
    return network.forward(
        {f"it/{name}": value for name, value in (weights or {}).items()}, {"input": x}
    ).outputs["output"]


def on_image(kind, x, **options):
    return layer(kind, x.permute(0, 2, 3, 1), **options).permute(0, 3, 1, 2)


def shifted(axis):
    """DLPrimitives also works across the batch, so its whole input becomes one sample."""
    return axis + 1 if axis >= 0 else axis


def pooling(o, x):
    extra = {"count_include_pad": o["count_include_pad"]} if o["mode"] == "avg" else {}
    window = {"pool_size": o["kernel"], "strides": o["stride"], "padding": o["pad"]}
    return on_image(f"{o['mode']}_pool", x, ceil_mode=o["ceil_mode"], **window, **extra)


def interpolation(o, x):
    size = {"to": [o["out_h"], o["out_w"]]} if o["out_h"] > 0 else {"size": [o["scale_y"], o["scale_x"]]}
    method = o["method"].replace("-", "_")
    return on_image("upsample", x, interpolation=method, align_corners=o["align_corners"], **size)


def reduction(o, x):
    method = {"sumsq": "sum_squares", "abssum": "l1"}.get(o["method"], o["method"])
    axes = [shifted(axis) for axis in o.get("dims") or range(x.ndim)[o.get("start_axis", 0) :]]
    scale = o.get("output_scale", 1)
    return layer("reduce", x[None], method=method, axis=axes, keepdims=o["keep_dim"], scale=scale)[0]


def reduced(values, how):
    return {"none": values, "mean": values.mean()[None], "sum": values.sum()[None]}[how]


def picked(scores, labels):
    return e.where(e.one_hot(labels.astype("int32"), scores.shape[1]), scores, 0).sum(1)


def inner_product(o, x, kernel, bias=None):
    activation = o["activation"].replace("identity", "linear")
    weights = {"kernel": kernel.mT, "bias": bias}
    return layer("dense", x, weights, units=o["outputs"], use_bias=o["bias"], activation=activation)


# Each takes the options, the inputs and the parameters.
OPERATORS = {
    "Abs": lambda o, x: layer("abs", x),
    "Activation": lambda o, x: x if o["activation"] == "identity" else layer(o["activation"], x),
    "Concat": lambda o, *parts: e.concat(parts, o["dim"]),
    "GlobalPooling": lambda o, x: on_image(f"global_{o['mode']}_pool", x, keepdims=True),
    "Hardtanh": lambda o, x: layer("hard_tanh", x, **o),
    "InnerProduct": inner_product,
    "Interpolation": interpolation,
    "MSELoss": lambda o, a, b: reduced((a - b) ** 2, o["reduce"]),
    "NLLLoss": lambda o, x, labels: reduced(-picked(x, labels), o["reduce"]),
    "Parameter": lambda o, value: layer("parameter", e.full((1, 1), 0), {"value": value}, shape=o["shape"])[
        0
    ],
    "Pooling2D": pooling,
    "Reduction": reduction,
    "Slice": lambda o, x: layer("slice", x[None], axis=shifted(o["dim"]), start=o["begin"], stop=o["end"])[0],
    "Softmax": lambda o, x: layer("log_softmax" if o["log"] else "softmax", x, axis=1),
    "SoftmaxWithLoss": lambda o, x, labels: reduced(-picked(e.log_softmax(x), labels), "mean"),
    "Threshold": lambda o, x: layer("threshold", x, above=1, **o),
}


@pytest.fixture(scope="module")
def folder(shared):
    return shared / "peer-files" / "dlprimitives"


def cases_of(folder, name):
    content = json.loads(gzip.decompress((folder / f"{name}.json.gz").read_bytes()))
    cases = [(content["operator"], test, case) for test in content["tests"] for case in test["cases"]]
    assert len(cases) == COUNTS[name]
    return cases


def check(device, operator, test, case):
    options = test.get("options", {})
    shapes = case["in_shapes"] + [spec["shape"] for spec in test.get("param_specs", [])]
    values = case["in_tensors"] + test.get("param_tensors", [])
    arrays = {
        str(i): np.reshape(*pair).astype("f4") for i, pair in enumerate(zip(values, shapes, strict=True))
    }
    (shape,) = case["out_shapes"]

    def forward_and_back(tensors):
        arguments = [tensors[name] for name in arrays]
        y = OPERATORS[operator](options, *arguments)
        gradients = e.grad((y * tensors["slope"]).sum(), arguments)
        return {"output": y, **dict(zip(arrays, gradients, strict=True))}

    found = run(device, forward_and_back, {**arrays, "slope": np.reshape(case["out_diffs"], shape)})
    label = f"{operator} {options} {shapes}"
    assert_close(found["output"], np.reshape(case["out_tensors"], shape), label)
    for name, expected in zip(arrays, case["in_diffs"] + case.get("params_diffs", []), strict=True):
        if expected is not False:  # Labels have no gradient.
            assert_close(found[name], np.reshape(expected, arrays[name].shape), f"{label}: gradient {name}")


def test_no_file_is_left_out(folder):
    assert {path.name for path in folder.glob("*.json.gz")} == {f"{name}.json.gz" for name in COUNTS}


@pytest.mark.parametrize("name", COUNTS)
def test_on_numpy(folder, name):
    for case in cases_of(folder, name):
        check(e.open_device("numpy"), *case)


@pytest.mark.parametrize("name", COUNTS)
def test_on_the_device(folder, device, name):
    cases = cases_of(folder, name)
    for case in cases if os.environ.get("CLTRAIN_TEST_ALL") == "1" else cases[-1:]:
        check(device, *case)
