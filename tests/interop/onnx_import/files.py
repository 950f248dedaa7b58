"""Small ONNX files, written as text or exported by PyTorch, and what onnxruntime makes of them."""

import warnings

import numpy as np
import onnx
import onnxruntime

import cltrain


def draw(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("f4")


def parsed(text, opset=13, **arrays):
    """`text` is a graph in ONNX's own syntax. An array may be given as the shape of random weights."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]>\ng {text}')
    for seed, (name, array) in enumerate(arrays.items()):
        array = draw(*array, seed=seed) * 0.4 if isinstance(array, tuple) else np.asarray(array)
        array = array.astype("f4") if array.dtype.kind == "f" else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def saved(path, model):
    path.write_bytes(model.SerializeToString())
    return path


def backbone(path, batch="N"):
    """Convolution, batch norm, ReLU and a head of three classes, for 3x8x8 images."""
    text = f"""(float[{batch}, 3, 8, 8] x) => (float[{batch}, 3] logits) {{
        c = Conv <pads = [1, 1, 1, 1]> (x, kernel)
        b = BatchNormalization <momentum = 0.8> (c, gamma, beta, mean, variance)
        features = Relu (b)
        p = GlobalAveragePool (features)
        f = Flatten (p)
        logits = Gemm <transB = 1> (f, head, bias)
    }}"""
    vectors = {"gamma": (4,), "beta": (4,), "mean": (4,), "variance": [0.5, 1, 2, 3.0]}
    return saved(path, parsed(text, kernel=(4, 3, 3, 3), head=(3, 4), bias=(3,), **vectors))


def exported(torch, module, shape, path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"dynamo": False, "input_names": ["x"], **options}
        torch.onnx.export(module.eval(), (torch.zeros(1, *shape),), path, **options)
    return path


def peer_outputs(path, x):
    """One sample at a time, since the file's batch may be fixed at 1."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(path, options)
    return np.concatenate([session.run(None, {session.get_inputs()[0].name: row[None]})[0] for row in x])


def assert_matches(path, x, device="numpy", tolerance=1e-4):
    """Returns the largest difference. Samples must differ by far more, or the comparison could not fail."""
    found, expected = cltrain.load(path, device=device).predict(x), peer_outputs(path, x)
    assert abs(expected[0] - expected[1]).max() > 20 * tolerance
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
    return abs(found - expected).max()
