"""Files with several inputs and outputs."""

import numpy as np
import onnxruntime
import pytest

import cltrain
from cltrain.interop.onnx.importer.graph import takes_channels_first
from cltrain.interop.onnx.importer.reading import read_graph
from cltrain.interop.onnx.importer.serialization import from_skeleton, to_skeleton
from tests.interop.onnx_import.files import draw, parsed, saved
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
    assert list(read_graph(MODEL, ["kind"]).inputs) == ["scan"]
    assert list(read_graph(MODEL, ["price"]).inputs) == ["numbers", "photo"]


def test_each_output_is_computed_from_its_inputs():
    inputs = {"numbers": draw(3, 2), "photo": draw(3, 2, 4, 4), "scan": draw(3, 4, 4, 2)}
    outputs = run_model(MODEL, inputs)
    np.testing.assert_allclose(outputs["price"], inputs["photo"].max((2, 3)) + inputs["numbers"], rtol=1e-6)
    np.testing.assert_array_equal(outputs["kind"], inputs["scan"].max((1, 2)))


def fusion(path, batch="N"):
    """A photo, two numbers, a lone number and token ids give a price and three class scores."""
    text = f"""(float[{batch}, 3, 6, 6] photo, float[{batch}, 2] numbers, float[{batch}] age,
        int64[{batch}, 4] ids) => (float[{batch}, 1] price, float[{batch}, 3] kind) {{
        c = Conv (photo, kernel)
        p = GlobalMaxPool (c)
        look = Flatten (p)
        rows = Gather (table, ids)
        words = ReduceMean <axes = [1], keepdims = 0> (rows)
        column = Unsqueeze (age, one)
        joined = Concat <axis = 1> (look, numbers, column, words)
        price = MatMul (joined, for_price)
        kind = MatMul (joined, for_kind)
    }}"""
    weights = {"kernel": (4, 3, 3, 3), "table": (5, 2), "for_price": (9, 1), "for_kind": (9, 3)}
    return saved(path, parsed(text, one=[1], **weights))


GIVEN = {
    "photo": draw(5, 3, 6, 6),
    "numbers": draw(5, 2),
    "age": draw(5),
    "ids": np.arange(20).reshape(5, 4) ** 2 // 3 % 5,
}


def peer(path, given):
    """A sample at a time, since the file's batch may be fixed at 1."""
    session = onnxruntime.InferenceSession(path)
    rows = [session.run(None, {name: x[[n]] for name, x in given.items()}) for n in range(5)]
    return {x.name: np.concatenate([row[n] for row in rows]) for n, x in enumerate(session.get_outputs())}


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5, strict=True)


@pytest.fixture
def model(tmp_path):
    return fusion(tmp_path / "m.onnx")


@pytest.mark.parametrize("batch", ["N", 1])
def test_python_takes_and_gives_arrays_by_name(tmp_path, batch):
    path = fusion(tmp_path / "m.onnx", batch)
    loaded = cltrain.load(path, device="numpy")
    assert_same(loaded.predict(GIVEN), peer(path, GIVEN))
    assert_same(loaded.predict(GIVEN | {"photo": GIVEN["photo"].transpose(0, 2, 3, 1)}), peer(path, GIVEN))


def test_predict_reads_and_writes_named_arrays(cli, model):
    np.savez("x.npz", **GIVEN)
    expected, rows = peer(model, GIVEN), cli.rows("predict", model, "x.npz")
    assert [float(row["price"]) for row in rows] == pytest.approx(expected["price"][:, 0], abs=1e-5)
    assert [int(row["kind"]) for row in rows] == expected["kind"].argmax(1).tolist()
    cli("predict", model, "x.npz", "-o", "y.npz")
    with np.load("y.npz") as found:
        assert_same({name: found[name] for name in expected}, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": None}, "an array for each of the inputs photo, numbers, age, ids"),
        ({"age": draw(4)}, "as many samples in each input, found [4, 5]"),
        ({"numbers": draw(5, 3)}, "numbers: expected the shape (samples, 2)"),
        ({"ids": GIVEN["ids"] + 2}, "from 0 to 4, found 5"),
    ],
)
def test_arrays_that_do_not_fit_are_named(cli, model, change, message):
    np.savez("x.npz", **{name: x for name, x in (GIVEN | change).items() if x is not None})
    assert message in cli("predict", model, "x.npz", status=2).err


def test_eval_scores_the_outputs_that_have_targets(cli, model):
    expected = peer(model, GIVEN)
    kind = (expected["kind"].argmax(1) + (np.arange(5) == 0)) % 3
    np.savez("both.npz", **GIVEN, price=expected["price"][:, 0] + 2, kind=kind)
    metrics = cli.json("eval", model, "--data", "both.npz")["metrics"]
    assert (metrics["price_rmse"], metrics["kind_accuracy"]) == pytest.approx((2, 0.8), abs=1e-4)
    np.savez("one.npz", **GIVEN, kind=kind)
    assert cli.json("eval", model, "--data", "one.npz")["metrics"]["accuracy"] == pytest.approx(0.8)
    np.savez("none.npz", **GIVEN)
    assert "under the names price, kind" in cli("eval", model, "--data", "none.npz", status=2).err


def test_exports_keep_the_names_and_read_back(cli, model):
    expected = peer(model, GIVEN)
    cli("export", model, "-o", "back.onnx")("export", model, "-o", "back.h5")
    as_floats = {name: x.astype("f4") for name, x in GIVEN.items()} | {"age": GIVEN["age"][:, None]}
    found = peer("back.onnx", as_floats)
    assert_same({name: found[name] for name in expected}, expected)
    for path in ("back.onnx", "back.h5"):
        assert_same(cltrain.load(path, device="numpy").predict(GIVEN), expected)


def test_one_input_gives_the_first_output_unless_it_is_named(cli, tmp_path):
    text = """(float[N, 3, H, W] x) => (float[N, 2, 1, 1] scores, float[N, 2, A, B] maps) {
        maps = Conv (x, kernel)
        scores = GlobalMaxPool (maps)
    }"""
    path, x = saved(tmp_path / "m.onnx", parsed(text, kernel=(2, 3, 3, 3))), draw(5, 3, 6, 7)
    loaded, expected = cltrain.load(path, device="numpy"), peer(path, {"x": x})
    assert_same(loaded.predict({"x": x}), expected)
    np.testing.assert_allclose(loaded.predict(x), expected["scores"], atol=1e-5)
    np.save("x.npy", x)
    cli("predict", path, "x.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), expected["scores"], atol=1e-5)
    labels = expected["scores"].argmax(1).ravel()
    assert [int(row["prediction"]) for row in cli.rows("predict", path, "x.npy")] == labels.tolist()
    np.savez("data.npz", x=x, y=labels)
    assert cli.json("eval", path, "--data", "data.npz")["metrics"]["accuracy"] == 1


def test_a_layer_takes_earlier_outputs_and_offers_its_own(cli, tmp_path):
    text = """(float[N, 3, 6, 6] photo, float[N, 3] means) => (float[N, 2, 4, 4] maps, float[N, 2] mixed) {
        maps = Conv (photo, kernel)
        mixed = MatMul (means, matrix)
    }"""
    path = saved(tmp_path / "m.onnx", parsed(text, kernel=(2, 3, 3, 3), matrix=(3, 2)))
    x = draw(20, 6, 6, 3)
    np.savez("data.npz", x=x, y=np.arange(20) % 2)
    layers = """[
        global_avg_pool: {name: means},
        onnx: {path: m.onnx, input: input, inputs: [means], output: [maps, mixed], name: body,
            trainable: false},
        flatten, concat: {with: [body.mixed]}, dense: $outputs]"""
    cli.fit("{arrays: data.npz}", "train.epochs=1", "data.transforms=[]", model=layers)
    outputs = peer(path, {"photo": x.transpose(0, 3, 1, 2), "means": x.mean((1, 2))})
    path.unlink()
    loaded = cltrain.load("run", device="numpy")
    joined = np.hstack([outputs["maps"].transpose(0, 2, 3, 1).reshape(5, -1), outputs["mixed"]])
    weights = loaded.loaded.checkpoint.weights
    expected = joined @ weights["dense_1/kernel"] + weights["dense_1/bias"]
    np.testing.assert_allclose(loaded.predict(x[:5]), expected, atol=1e-4)
    np.testing.assert_allclose(peer(loaded.export(), {"input": x})["output"], expected, atol=1e-4)


def test_a_layer_that_lacks_an_input_names_them(cli, model):
    np.savez("data.npz", x=draw(20, 6, 6, 3), y=np.arange(20) % 2)
    (model.parent / "a.yaml").write_text(
        "data: {source: {arrays: data.npz}}\nmodel: [onnx: m.onnx, dense: 2]"
    )
    assert "inputs photo, numbers, age, ids" in cli("check", "a.yaml", status=2).err
