"""Files that are damaged, too large, unsupported, or that point elsewhere."""

import numpy as np
import onnx
import pytest

from cltrain import load
from cltrain.errors import InputError
from tests.interop.onnx_import.files import assert_matches, backbone, draw, parsed, saved

X = draw(2, 3, 8, 8) + 2 * draw(2, 3, 1, 1)


def refusal(path):
    with pytest.raises(InputError) as caught:
        load(path, device="numpy")
    assert str(path) in str(caught.value)
    return str(caught.value)


def vectors(body, opset=13, batch="N", **arrays):
    return parsed(f"(float[{batch}, 4] x) => (float[N, 4] y) {{ {body} }}", opset, **arrays)


def test_all_that_is_unsupported_is_listed_at_once(tmp_path):
    body = "a = Atan (x)\n b = Atan (a)\n c = com.microsoft.Gelu (b)\n d = Relu <slope = 1> (c)\n y = Det (d)"
    message = refusal(saved(tmp_path / "m.onnx", vectors(body)))
    assert "Atan (2 nodes), Det, Relu with 'slope', com.microsoft.Gelu." in message


HUGE = [2**20, 2**20]
CASES = {
    "oldest that can be read is 7": vectors("y = Relu (x)", 6),
    "upgrade onnx": vectors("y = Relu (x)", 999),
    "depends on itself": vectors("a = Add (x, y)\n y = Relu (a)"),
    "nothing gives the value 'w'": vectors("y = Add (x, w)"),
    "not valid ONNX": vectors("y = Relu (x, x)"),
    "MatMul 'y', on inputs of the shapes (2, 4), (5, 4)": vectors("y = MatMul (x, w)", w=(5, 4)),
    "'w' holds values that are not finite": vectors("y = MatMul (x, w)", w=np.full((4, 4), np.nan)),
    "shape must not depend": vectors("s = Cast <to = 7> (x)\n y = Reshape (x, s)"),
    "a row for each sample": vectors("y = Transpose (x)"),
    "would mix samples": vectors("f = Reshape (x, s)\n y = Softmax (f)", batch=1, s=[4]),
    "to follow from an input": vectors("y = Relu (w)", w=(2, 4)),
    "the type string": parsed("(string[N, 4] x) => (string[N, 4] y) { y = Identity (x) }"),
    "declares no shape": parsed("(float[] x) => (float[] y) { y = Relu (x) }"),
    "past the limit of 268,435,456": vectors("w = ConstantOfShape (s)\n y = MatMul (x, w)", s=HUGE),
    "Range 'w'": vectors("w = Range (a, b, c)\n y = Gather (x, w)", a=0, b=2**40, c=1),
    "Resize 'y'": vectors('y = Resize (x, "", s)', s=[1, 1e10]),
    "past the limit of 2,147,483,647": vectors("y = Tile (x, s)", s=[1, 2**40]),
    "input is past the limit": parsed(f"(float[N, {2**20}, {2**20}] x) => (float[] y) {{ y = Relu (x) }}"),
}


@pytest.mark.parametrize("words", CASES)
def test_refusals(tmp_path, words):
    assert words in refusal(saved(tmp_path / "m.onnx", CASES[words]))


def test_a_weight_must_hold_what_it_declares(tmp_path):
    model = vectors("y = MatMul (x, w)", w=(4, 4))
    model.graph.initializer[0].dims[:] = HUGE
    assert "declares 1,099,511,627,776 values" in refusal(saved(tmp_path / "m.onnx", model))


def test_functions_that_call_themselves(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13, "own": 1]>
        g (float[N, 2] x) => (float[N, 2] y) { y = own.F (x) }
        <domain: "own", opset_import: ["own": 1]>
        F (a) => (b) { b = own.F (a) }""")
    assert "32 levels" in refusal(saved(tmp_path / "m.onnx", model))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not an ONNX model"),
        (b"<html>", "not an ONNX model"),
        (b"version https://git-lfs", "git lfs pull"),
    ],
)
def test_other_content(tmp_path, content, words):
    (tmp_path / "m.onnx").write_bytes(content)
    assert words in refusal(tmp_path / "m.onnx")


@pytest.fixture
def external(tmp_path):
    """Gives a function that changes where the first weight is said to be."""
    folder = tmp_path / "model"
    folder.mkdir()
    path = backbone(folder / "m.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="m.data", size_threshold=0)
    (tmp_path / "other.data").write_bytes((folder / "m.data").read_bytes())
    (folder / "link.data").symlink_to(tmp_path / "other.data")

    def changed(**facts):
        model = onnx.load(path, load_external_data=False)
        for entry in model.graph.initializer[0].external_data:
            entry.value = facts.get(entry.key, entry.value)
        return saved(path, model)

    return changed


def test_external_data_beside_the_model(external):
    assert_matches(external(), X)


@pytest.mark.parametrize("location", ["../other.data", "{}/other.data", "link.data"])
def test_external_data_never_leaves_the_folder(external, tmp_path, location):
    assert "outside the model's folder" in refusal(external(location=location.format(tmp_path)))


@pytest.mark.parametrize("store", ["hub/blobs/ab", "hub/models--a--b/blobs", "hub/elsewhere", "blobs"])
def test_external_data_in_the_hub_s_cache(external, tmp_path, store):
    """A snapshot's file is a link to its repository's blob, which may be a link to a shared one."""
    model, repository = external(), tmp_path / "hub/models--a--b"
    folder = repository / "snapshots/1/onnx"
    for name, place in (("m.onnx", "hub/blobs/cd"), ("m.data", store)):
        for each in (folder, repository / "blobs", tmp_path / place):
            each.mkdir(parents=True, exist_ok=True)
        (repository / "blobs" / name).symlink_to((model.parent / name).rename(tmp_path / place / f"{name}.1"))
        (folder / name).symlink_to(f"../../../blobs/{name}")
    if store in ("hub/elsewhere", "blobs"):
        assert "outside the model's folder" in refusal(folder / "m.onnx")
    else:
        assert load(folder / "m.onnx", device="numpy").predict(X).shape == (2, 3)


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"location": "gone.data"}, "Copy it with the model"),
        ({"length": str(2**50)}, "lies beyond"),
        ({"offset": "-4"}, "lies beyond"),
        ({"offset": "x"}, "not a number"),
        ({"length": "8"}, "does not hold them"),
    ],
)
def test_damaged_external_data(external, facts, words):
    assert words in refusal(external(**facts))


@pytest.mark.slow
def test_changed_bytes_work_or_are_refused(tmp_path):
    from tests.interop.onnx_import.test_exporters import keras_model
    from tests.mutations.rounds import SCALE

    content, generator, refused = keras_model().SerializeToString(), np.random.default_rng(0), 0
    for _ in range(150 * SCALE):
        changed = bytearray(content)
        changed[generator.integers(len(changed))] = generator.choice(
            [0, 1, 2, 3, 127, 255, generator.integers(256)]
        )
        (tmp_path / "m.onnx").write_bytes(changed)
        try:
            load(tmp_path / "m.onnx", device="numpy").predict(draw(2, 9, 9, 3))
        except InputError:
            refused += 1
    assert 0 < refused < 150 * SCALE
