"""Export compares its file with the model, and keeps none that differs."""

import io
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from cltrain.errors import RunError
from cltrain.inference.export import onnx_check, onnx_file, writing
from tests.exports import lively_model
from tests.sales import config, reviews, sales, write_table

IMAGES = "{random: {shape: [8, 8, 3], samples: 20}}"
CNN = "[conv2d: {filters: 4, kernel_size: 3}, batch_norm, relu, max_pool, flatten, dense: $outputs]"


def images():
    return config(IMAGES, model=CNN)


def table():
    return config(f"{{table: {{path: {write_table('a.csv', sales())}, target: price}}}}")


def text():
    source = f"{{text: {{path: {write_table('a.csv', reviews())}, target: label}}}}"
    return config(source, model="[embedding: 4, flatten, dense: $outputs]")


def far_from_zero():
    """Where tanh saturates on standard inputs, and the targets' mean dwarfs their spread."""
    x = np.random.default_rng(0).normal(size=(40, 3))
    np.savez("a.npz", x=x + 5000, y=x[:, 0] + 5000)
    return config("{arrays: a.npz}", "data.transforms=[normalize]", model="[tanh, dense: $outputs]")


def node_of(graph, kind):
    return next(node for node in graph.node if node.op_type == kind)


def replaced(kind, other):
    return lambda graph: setattr(node_of(graph, kind), "op_type", other)


def changed(kind, change):
    def corrupt(graph):
        tensor = next(each for each in graph.initializer if each.name == node_of(graph, kind).input[1])
        tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), tensor.name))

    return corrupt


def shuffled_ids(graph):
    next(
        each for each in node_of(graph, "LabelEncoder").attribute if each.name == "values_int64s"
    ).ints.reverse()


def fixed_batch(graph):
    changed("Reshape", lambda shape: np.array([1, -1]))(graph)


FAULTS = {
    "a kernel is flipped": (images, changed("Conv", lambda kernel: kernel[..., ::-1])),
    "weights are 0.1% off": (images, changed("MatMul", lambda kernel: kernel * np.float32(1.001))),
    "weights are NaN": (images, changed("MatMul", lambda kernel: kernel * np.nan)),
    "another activation": (images, replaced("Relu", "Abs")),
    "no such operator": (images, replaced("Relu", "Rleu")),
    "wrong probabilities": (images, replaced("Softmax", "Hardmax")),
    "one batch size only": (images, fixed_batch),
    "categories are swapped": (table, shuffled_ids),
    "gaps are not filled": (table, replaced("IsNaN", "IsInf")),
    "words are swapped": (text, shuffled_ids),
    "a fault far from zero": (far_from_zero, replaced("Tanh", "Erf")),
}


def assert_refused(cli, name):
    Path(name).write_text("an earlier export")
    before = set(Path().iterdir())
    assert (
        f"{name} was not written, since it failed the check"
        in cli("export", "model.h5", "-o", name, status=1).err
    )
    assert "Exported" not in cli.out
    assert Path(name).read_text() == "an earlier export"
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("fault", FAULTS)
def test_a_corrupted_onnx_export_is_caught(cli, monkeypatch, fault):
    experiment, corrupt = FAULTS[fault]
    proto = onnx.load(lively_model(experiment())[0].export())
    corrupt(proto.graph)
    monkeypatch.setattr(onnx_file, "onnx_model", lambda model: proto)
    assert_refused(cli, "model.onnx")


@pytest.mark.parametrize("format", ["h5", "safetensors", "npz"])
def test_a_flipped_bit_in_the_weights_is_caught(cli, monkeypatch, format):
    model, _ = lively_model(images())
    content = io.BytesIO(model.export(f"sound.{format}").read_bytes())
    place = content.getvalue().index(model.loaded.checkpoint.weights["conv2d_1/bias"].tobytes())
    content.getbuffer()[place] ^= 1
    monkeypatch.setattr(writing, "_content", lambda *_: content.getvalue())
    assert_refused(cli, f"a.{format}")


def test_a_model_that_magnifies_rounding_is_no_false_alarm(cli, monkeypatch):
    chaotic = "conv2d: {filters: 8, kernel_size: 3, padding: same, activation: tanh, repeat: 24}"
    model, _ = lively_model(config(IMAGES, model=f"[layer_norm, {chaotic}, flatten, dense: $outputs]"))
    for name, array in model.loaded.checkpoint.weights.items():
        array *= 4 if name.endswith("kernel") else 1
    assert model.export().exists()
    monkeypatch.setattr(onnx_check, "_rounding_noise", lambda *_: 0)
    with pytest.raises(RunError, match="where the model gives"):
        model.export()
