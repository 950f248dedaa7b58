"""The building blocks of each family, as different exporters write them, against onnxruntime."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from cltrain import load
from cltrain.tasks.base import on_host
from tests.interop.onnx_import.files import assert_matches, draw, exported, parsed, peer_outputs, saved
from tests.interop.onnx_import.running import run_model
from tests.interop.onnx_import.torchvision_files import lively

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def blocks(torch):
    nn, F = torch.nn, torch.nn.functional

    class Block(nn.Module):
        def __init__(self, function, *parts):
            super().__init__()
            self.function, self.parts = function, nn.ModuleList(parts)

        def forward(self, x):
            return self.function(x, *self.parts)

    def unit(inputs, filters, size, *after, **options):
        convolution = nn.Conv2d(inputs, filters, size, padding=size // 2, bias=False, **options)
        return nn.Sequential(convolution, nn.BatchNorm2d(filters), *after)

    def excite(activation, gate):
        squeeze = nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 2, 1), activation, nn.Conv2d(2, 8, 1), gate
        return Block(lambda x, scale: scale(x) * x, nn.Sequential(*squeeze))

    def residual(*layers):
        return Block(lambda x, branch: F.relu(branch(x) + x), nn.Sequential(*layers))

    def shuffled(x):
        batch, channels, height, width = x.size()
        return torch.cat(
            x.view(batch, 2, channels // 2, height, width).transpose(1, 2).reshape(x.shape).chunk(2, 1)[::-1],
            1,
        )

    def tokens(x, attention, token):
        x = torch.cat([token.weight[None].expand(x.shape[0], -1, -1), x.flatten(2).transpose(1, 2)], 1)
        return attention(x)[:, 0]

    def head(width):
        return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(width, 5)

    encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    return {
        "alexnet": [
            nn.LocalResponseNorm(3),
            nn.MaxPool2d(3, 2),
            Block(lambda x: x.view(x.size(0), -1)),
            nn.Linear(200, 5),
        ],
        "vgg": [nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(72, 5)],
        "resnext": [
            nn.MaxPool2d(3, 2, 1),
            residual(unit(8, 8, 3, nn.ReLU(), groups=2), unit(8, 8, 1)),
            *head(8),
        ],
        "efficientnet": [
            unit(8, 8, 5, nn.SiLU(), groups=8, stride=2),
            excite(nn.SiLU(), nn.Sigmoid()),
            *head(8),
        ],
        "mobilenet": [
            unit(8, 8, 3, nn.ReLU6(), groups=8),
            excite(nn.Hardswish(), nn.Hardsigmoid()),
            *head(8),
        ],
        "squeezenet": [
            nn.MaxPool2d(3, 2, ceil_mode=True),
            Block(
                lambda x, a, b: torch.cat([a(x), b(x)], 1), nn.Conv2d(8, 2, 1), nn.Conv2d(8, 3, 3, padding=1)
            ),
            *head(5)[:2],
        ],
        "densenet": [
            Block(lambda x, f: torch.cat([torch.cat([x], 1), f(x)], 1), unit(8, 4, 3)),
            *(nn.BatchNorm2d(12), nn.AvgPool2d(3, 2, 1), *head(12)),
        ],
        "shufflenet": [Block(shuffled), unit(8, 4, 1, groups=2), Block(lambda x: x.mean([2, 3]))],
        "unet": [
            *(nn.MaxPool2d(2), nn.GroupNorm(2, 8), nn.ConvTranspose2d(8, 4, 2, 2), nn.PReLU(4)),
            *(nn.Upsample(scale_factor=2), nn.ReflectionPad2d(1), nn.Conv2d(4, 2, 3)),
        ],
        "vit": [nn.Conv2d(8, 8, 4, 4), Block(tokens, encoder, nn.Embedding(1, 8))],
    }, unit(3, 8, 3, nn.ReLU())


FAMILIES = ["vgg", "resnext", "efficientnet", "mobilenet", "squeezenet", "densenet", "shufflenet", "unet"]
STYLES = {
    "opset 9, batch norm kept": {"opset_version": 9, "do_constant_folding": False},
    "opset 11, any batch": {"opset_version": 11, "dynamic_axes": {"x": {0: "batch"}}},
    "opset 20": {"opset_version": 20},
}


def block_file(torch, family, path, **options):
    torch.manual_seed(0)
    families, stem = blocks(torch)
    module = lively(torch.nn.Sequential(stem, *families[family]), torch.from_numpy(draw(4, 3, 12, 12)))
    return exported(torch, module, (3, 12, 12), path, **options)


def images():
    return draw(3, 3, 12, 12) + draw(3, 3, 1, 1)


@pytest.mark.parametrize(
    "style", [pytest.param(each, marks=[pytest.mark.slow] * ("9" not in each)) for each in STYLES]
)
@pytest.mark.parametrize("family", FAMILIES)
def test_pytorch_blocks(torch, tmp_path, family, style):
    assert_matches(block_file(torch, family, tmp_path / "m.onnx", **STYLES[style]), images())


@pytest.mark.parametrize("batch", [{}, {"x": {0: "batch"}}], ids=["batch 1", "any batch"])
@pytest.mark.parametrize("family", ["alexnet", "vit"])
def test_blocks_that_compute_their_shapes(torch, tmp_path, family, batch):
    path = block_file(torch, family, tmp_path / "m.onnx", opset_version=17, dynamic_axes=batch)
    assert_matches(path, images())


@pytest.mark.slow
def test_a_block_on_the_device(torch, tmp_path, device_choice):
    assert_matches(block_file(torch, "efficientnet", tmp_path / "m.onnx"), images(), device_choice)


NORM = {"gamma": (4,), "beta": (4,), "mean": (4,), "variance": [0.5, 1, 2, 3.0]}
KERAS = """(float[N, 9, 9, 3] x) => (float[N, 5] y) {
    scaled = Mul (x, scale)
    first = Transpose <perm = [0, 3, 1, 2]> (scaled)
    padded = Pad (first, pads)
    c = Conv <strides = [2, 2]> (padded, kernel)
    b = BatchNormalization <epsilon = 0.001, momentum = 0.99> (c, gamma, beta, mean, variance)
    last = Transpose <perm = [0, 2, 3, 1]> (b)
    r = Clip (last, zero, six)
    framed = Pad (r, frame)
    again = Transpose <perm = [0, 3, 1, 2]> (framed)
    m = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (again)
    d = Conv <group = 4, auto_pad = "SAME_UPPER", strides = [2, 2]> (m, depthwise)
    back = Transpose <perm = [0, 2, 3, 1]> (d)
    s = Shape (back)
    small = Cast <to = 6> (s)
    n = Slice (small, start, one)
    target = Concat <axis = 0> (n, rest)
    wide = Cast <to = 7> (target)
    flat = Reshape (back, wide)
    product = MatMul (flat, dense)
    logits = Add (product, bias)
    y = Softmax (logits)
}"""
CAFFE = """(float[1, 3, 9, 9] x) => (float[1, 4, 1, 1] y) {
    c = Conv (x, kernel, beta)
    l = LRN <size = 3, alpha = 0.5> (c)
    g = Unsqueeze <axes = [1, 2]> (gamma)
    scaled = Mul (l, g)
    r = Clip <min = -1.0, max = 1.0> (scaled)
    s = Slice <axes = [2], starts = [1], ends = [100]> (r)
    p = Pad <pads = [0, 0, 1, 1, 0, 0, 1, 1], value = 0.5> (s)
    u = Upsample <mode = "linear"> (p, scales)
    a = AveragePool <kernel_shape = [3, 3], pads = [0, 0, 1, 1]> (u)
    d, mask = Dropout <ratio = 0.4> (a)
    both = Sum (d, a)
    pooled = GlobalAveragePool (both)
    y = Softmax (pooled)
}"""


def keras_model():
    weights = {"kernel": (4, 3, 3, 3), "depthwise": (4, 1, 2, 2), "dense": (16, 5), "bias": (5,), **NORM}
    pads = {"pads": [0, 0, 1, 1, 0, 0, 1, 1], "frame": [0, 1, 1, 0, 0, 1, 1, 0]}
    shapes = {"start": [0], "one": [1], "rest": np.array([-1], "i4")}
    return parsed(KERAS, scale=[0.5, 1, 2.0], zero=0.0, six=6.0, **weights, **pads, **shapes)


def test_channels_last_with_transposes_as_tf2onnx_writes(tmp_path):
    assert_matches(saved(tmp_path / "m.onnx", keras_model()), draw(3, 9, 9, 3))


def test_attributes_for_inputs_as_opset_9_has_them(tmp_path):
    model = parsed(CAFFE, 9, kernel=(4, 3, 3, 3), beta=(4,), gamma=(4,), scales=[1, 1, 2, 2.0])
    path, x = saved(tmp_path / "m.onnx", model), draw(3, 3, 9, 9) + 3 * draw(3, 3, 1, 1)
    assert_matches(path, x)
    imported = load(path, device="numpy")
    scores = imported.predict(x).reshape(3, 4)
    np.testing.assert_array_equal(
        on_host(imported.loaded.pipeline.tasks["output"].probabilities, scores), scores
    )


def test_a_head_as_pytorchs_newer_exporter_writes_it(tmp_path):
    text = """(float[1, 3, 9, 9] x) => (float[1, 5] y) {
        c = Conv <auto_pad = "NOTSET", dilations = [1, 1], group = 1, pads = [1, 1, 1, 1]> (x, kernel, bias)
        m = MaxPool <auto_pad = "NOTSET", ceil_mode = 1, kernel_shape = [2, 2], storage_order = 0> (c)
        mean = ReduceMean <keepdims = 1, noop_with_empty_axes = 0> (m, axes)
        view = Reshape <allowzero = 1> (mean, shape)
        y = Gemm <alpha = 1.0, beta = 1.0, transA = 0, transB = 1> (view, head)
    }"""
    model = parsed(text, 20, kernel=(4, 3, 3, 3), bias=(4,), head=(5, 4), axes=[-1, -2], shape=[1, 4])
    assert_matches(saved(tmp_path / "m.onnx", model), draw(3, 3, 9, 9))


def test_a_models_own_functions_are_written_out():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13, "own": 1]>
        g (float[N, 2] x) => (float[N, 2] y) { y = own.Twice (x) }
        <domain: "own", opset_import: ["": 13]>
        Twice (a) => (b) { b = Add (a, a) }""")
    np.testing.assert_array_equal(run_model(model, {"x": draw(3, 2)})["y"], 2 * draw(3, 2))


def test_any_reshape_of_any_layout():
    generator = np.random.default_rng(0)
    for _ in range(100):
        factors = generator.choice([1, 2, 3], 6)
        old, new = (
            [
                int(part.prod())
                for part in np.split(generator.permutation(factors), sorted(generator.integers(0, 7, 3)))
            ]
            for _ in range(2)
        )
        perm, x = generator.permutation(4).tolist(), draw(*old)
        text = f"(float[] x) => (float[] y) {{ t = Transpose <perm = {perm}> (x)\n y = Reshape (t, shape) }}"
        found = run_model(parsed(text, shape=new), {"x": x})["y"]
        np.testing.assert_array_equal(found, x.transpose(perm).reshape(new))


def with_random_weights(model):
    """The light models' weights are all one number, so that every class has the same score."""
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    for seed, node in enumerate(list(model.graph.node)):
        if node.op_type == "ConstantOfShape":
            shape = stored[node.input[0]]
            spread = np.sqrt(2 / shape[1:].prod()) if len(shape) > 1 else 0.1
            is_scale = len(shape) == 1 and node.output[0].endswith(
                ("_riv_0", "_s_0", "_var_0", "bn_scale", "_w_0")
            )
            values = (draw(*shape, seed=seed) * spread + is_scale).astype("f4")
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
            model.graph.node.remove(node)
    model.ir_version = 8
    return model


@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_light_models_open(path):
    assert load(path, device="numpy").loaded.pipeline.network.output_shapes == {"output": (1000,)}


@pytest.mark.parametrize("name", ["squeezenet", "inception_v1", "shufflenet"])
@pytest.mark.slow
def test_light_models_of_caffe2(tmp_path, name):
    model = with_random_weights(onnx.load(LIGHT / f"light_{name}.onnx"))
    model.graph.node[-1].op_type = "Identity"  # The scores, which softmax would flatten.
    path, x = saved(tmp_path / "m.onnx", model), draw(2, 3, 224, 224) + draw(2, 3, 1, 1)
    assert_matches(path, x, tolerance=1e-4 * abs(peer_outputs(path, x)).max())
