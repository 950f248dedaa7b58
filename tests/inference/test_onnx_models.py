"""An .onnx file as the MODEL of predict, eval and export."""

import numpy as np
import onnx
import pytest

import cltrain
from tests.interop.onnx_import.files import assert_matches, backbone, draw, parsed, peer_outputs, saved
from tests.photos import class_folders, photo, scene

X = draw(5, 3, 8, 8) + 2 * draw(5, 3, 1, 1)


@pytest.fixture
def model(tmp_path):
    return backbone(tmp_path / "net.onnx", batch=1)


@pytest.mark.parametrize("given", [X, X.transpose(0, 2, 3, 1)], ids=["the file's layout", "channels last"])
def test_predict_takes_arrays_as_they_are(cli, model, given):
    np.save("x.npy", given)
    cli("predict", model, "x.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), peer_outputs(model, X), atol=1e-5)
    np.testing.assert_array_equal(cltrain.load(model, device="numpy").predict(given), np.load("y.npy"))
    answers = [row["prediction"] for row in cli.rows("predict", model, "x.npy")]
    assert answers == list(map(str, peer_outputs(model, X).argmax(1)))
    assert not cli.err


def test_images_are_prepared_as_the_warning_says(cli, model, tmp_path):
    from PIL import Image

    pixels = np.asarray(Image.open(photo(tmp_path / "a.png"))) / 255
    x = ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None].astype("f4")
    assert "ImageNet's mean" in cli("predict", model, "a.png", "-o", "y.npy").err
    np.testing.assert_allclose(np.load("y.npy"), peer_outputs(model, x), atol=1e-5)


def test_eval_needs_data_and_measures_it(cli, model):
    assert "--data" in cli("eval", model, status=2).err
    labels = peer_outputs(model, X).argmax(1)
    labels[0] = (labels[0] + 1) % 3
    for x in (X, X.transpose(0, 2, 3, 1)):
        np.savez("data.npz", x=x, y=labels)
        assert cli.json("eval", model, "--data", "data.npz")["metrics"]["accuracy"] == pytest.approx(0.8)


def test_an_export_stands_alone_and_takes_any_batch(cli, model, tmp_path):
    expected = peer_outputs(model, X)
    assert cli.json("export", model)["file"] == str(tmp_path / "net-exported.onnx")
    cli("export", model, "-o", "net.h5")
    model.unlink()
    np.testing.assert_allclose(peer_outputs("net-exported.onnx", X), expected, atol=1e-5)
    assert onnx.load("net-exported.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_param
    for path in ("net.h5", "net-exported.onnx"):
        found = cltrain.load(path, device="numpy").predict(X.transpose(0, 2, 3, 1))
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert "--data" in cli("eval", path, status=2).err


def test_other_libraries_files_are_neither_read_nor_replaced(cli, model, tmp_path):
    for name in ("net.h5", "net.pth"):
        (tmp_path / name).write_text("the original")
    assert "already exists" in cli("export", model, "--format", "h5", status=2).err
    assert (tmp_path / "net.h5").read_text() == "the original"
    assert "Export the model as ONNX" in cli("export", "net.pth", status=2).err


def test_free_sizes_follow_the_array(cli, tmp_path):
    text = "(float[N, 3, H, W] x) => (float[N, 2, A, B] y) { y = Conv (x, kernel) }"
    path = saved(tmp_path / "free.onnx", parsed(text, kernel=(2, 3, 3, 3)))
    loaded = cltrain.load(path, device="numpy")
    for x in (X, draw(2, 3, 5, 11)):
        np.testing.assert_allclose(loaded.predict(x), peer_outputs(path, x), atol=1e-5)
    np.save("x.npy", X)
    cli("predict", path, "x.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), peer_outputs(path, X), atol=1e-5)


def test_a_model_without_weights_and_with_one_output(cli, tmp_path):
    text = "(float[N, 4] x) => (float[N] y) { y = ReduceMax <axes = [1], keepdims = 0> (x) }"
    np.save("x.npy", [[1, 2, 7, 3.0]])
    assert cli.rows("predict", saved(tmp_path / "m.onnx", parsed(text)), "x.npy")[0]["output"] == "7.0"


def test_ids_beyond_a_table_are_refused(cli, tmp_path):
    text = """(int64[N, 2] x) => (float[N, 3] y) {
        rows = Gather (table, x)
        y = ReduceMean <axes = [1], keepdims = 0> (rows)
    }"""
    path = saved(tmp_path / "m.onnx", parsed(text, table=(5, 3)))
    assert_matches(path, np.array([[0, 4], [1, 2]]))
    np.save("x.npy", [[1, 5]])
    assert "from 0 to 4, found 5" in cli("predict", path, "x.npy", status=2).err


def assert_reads_back(cli, inputs, data, *metrics):
    cli("export", "run", "-o", "back.onnx")
    own, back = (cli.rows("predict", path, inputs) for path in ("run", "back.onnx"))
    assert not cli.err
    for theirs, ours in zip(own, back, strict=True):
        for (column, a), b in zip(theirs.items(), ours.values(), strict=True):
            assert (
                a == b if column in ("input", "prediction") else float(a) == pytest.approx(float(b), abs=1e-4)
            )
    assert list(own[0]) == list(back[0])
    own, back = (cli.json("eval", path, "--data", data)["metrics"] for path in ("run", "back.onnx"))
    assert list(own) == list(back)
    assert [back[name] for name in metrics] == pytest.approx([own[name] for name in metrics], abs=1e-4)


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_an_exported_classifier_reads_back(cli, tmp_path, loss):
    class_folders(tmp_path / "photos")
    cli.fit("{image_folder: photos}", f"loss={loss}", "train.epochs=1")
    assert_reads_back(cli, "photos", "photos", "loss", "accuracy")


@pytest.mark.parametrize(
    ("targets", "metric"),
    [(100 + 9 * draw(40, 2), "rmse"), (draw(40, 3) > 0, "loss")],
    ids=["values", "labels"],
)
def test_an_exported_model_of_arrays_reads_back(cli, targets, metric):
    np.savez("data.npz", x=draw(40, 6), y=targets)
    np.save("x.npy", draw(4, 6))
    cli.fit("{arrays: data.npz}", "train.epochs=1", model="[dense: $outputs]")
    assert_reads_back(cli, "x.npy", "data.npz", metric)


def test_an_exported_segmenter_writes_the_same_masks(cli, tmp_path):
    for number in range(8):
        scene(tmp_path, number)
    source = "{image_masks: {images: images, masks: masks}}"
    cli.fit(source, "train.epochs=4", model="[conv2d: {filters: $outputs, kernel_size: 1}]")
    cli("export", "run")("predict", "run", "images", "-o", "own")(
        "predict", "run/model.onnx", "images", "-o", "back"
    )
    assert (tmp_path / "own/3.png").read_bytes() == (tmp_path / "back/3.png").read_bytes()


@pytest.mark.parametrize("facts", [None, "{}", '{"data": {"input_shape": [8, 8, 3], "classes": ["a"]}}'])
def test_an_export_with_no_or_wrong_facts_still_predicts(cli, tmp_path, facts):
    class_folders(tmp_path / "photos")
    cli.fit("{image_folder: photos}")
    proto = onnx.load(cli.json("export", "run")["file"])
    onnx.helper.set_model_props(
        proto, {"classes": '["green", "red"]'} | ({"cltrain": facts} if facts else {})
    )
    rows = cli.rows("predict", saved(tmp_path / "m.onnx", proto), "photos/red")
    assert {row["prediction"] for row in rows} == {"red"}
    assert ("does not fit its graph" in cli.err) == bool(facts)


def test_an_exported_table_model_says_what_to_use(cli):
    cli.fit("penguins", "train.epochs=1", model="[dense: $outputs]")
    assert "--format h5" in cli("export", "run")("predict", "run/model.onnx", "x.csv", status=2).err
