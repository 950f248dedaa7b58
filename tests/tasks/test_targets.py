"""Each kind of target, through fit, eval, predict and export."""

import csv
import io
import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import cltrain
from cltrain.errors import InputError
from cltrain.inference.prediction.files import Predictions, Request
from cltrain.inference.prediction.writers import csv_parts
from cltrain.training.checking import check_config
from tests.arrays import LAYER_LINE, train, write
from tests.datasets import only

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(150, 4)).astype(np.float32)
LABELS, FLAGS = X[:, :3].argmax(1), X[:, :3] > 0
PRICES = 2e5 + X[:, :2] * [5e4, 3]
IMAGES = np.eye(3, dtype=np.uint8)[MASKS := RANDOM.integers(3, size=(40, 5, 3))] * 200 + 20
PIXELWISE = "conv2d: {filters: $outputs, kernel_size: 1}"
SCALED = "data.transforms=[to_float, normalize]"


def with_test(x, y):
    return {"x_train": x, "y_train": y, "x_test": x[:37], "y_test": y[:37]}


def exported(model, x):
    """The ONNX model's outputs and metadata, once `output` is seen to equal `predict` of both files."""
    session = onnxruntime.InferenceSession(model.export())
    names = [each.name for each in session.get_outputs()]
    found = dict(zip(names, session.run(None, {"input": x.astype(np.float32)}), strict=True))
    np.testing.assert_allclose(found["output"], model.predict(x), rtol=1e-4, atol=1e-4)
    back = cltrain.load(model.export(), device="numpy")
    np.testing.assert_allclose(back.predict(x), found["output"], rtol=1e-4, atol=1e-4)
    assert only(back.loaded.pipeline.tasks).metrics == only(model.loaded.pipeline.tasks).metrics
    metadata = session.get_modelmeta().custom_metadata_map
    return found | {key: json.loads(value) for key, value in metadata.items()}


def predictions(model, x, **options):
    np.save(file := model.loaded.path.parent / "new.npy", x)
    return Predictions(model.loaded, Request([file], **options))


def columns(model, x, **options):
    header, *rows = csv.reader(io.StringIO("".join(csv_parts(predictions(model, x, **options).tables()))))
    return dict(zip(header, np.array(rows).T, strict=True))


@pytest.mark.parametrize(
    ("last", "overrides", "width"),
    [
        ("dense: $outputs", [], 2),
        ("dense: {units: $outputs, activation: softmax}", ["loss=focal"], 2),
        ("dense: {units: $outputs, activation: log_softmax}", ["loss=nll"], 2),
        ("dense: $outputs", ["loss=binary_cross_entropy"], 1),
        ("dense: {units: 1, activation: sigmoid}", [], 1),
    ],
)
def test_two_classes(tmp_path, sklearn, last, overrides, width):
    y = np.where(X[:, 0] + X[:, 1] * X[:, 2] / 2 > 0, "yes", "no")
    result, model = train(write(tmp_path, [last], **with_test(X, y)), "metrics=[accuracy, auc]", *overrides)
    assert list(result.metrics) == ["loss", "accuracy", "val_loss", "val_accuracy", "val_auc"]
    onnx, table, scores = exported(model, X[:37]), columns(model, X[:37]), model.evaluate()
    assert onnx["output"].shape == (37, width) and onnx["classes"] == ["no", "yes"]
    assert scores["accuracy"] == pytest.approx((table["prediction"] == y[:37]).mean())
    assert scores["accuracy"] > 0.75
    assert scores["auc"] == pytest.approx(sklearn.metrics.roc_auc_score(y[:37], onnx["probabilities"][:, 1]))
    np.testing.assert_allclose(table["probability"].astype(float), onnx["probabilities"].max(1), atol=1e-5)
    if "loss=focal" not in overrides:
        assert scores["loss"] == pytest.approx(sklearn.metrics.log_loss(y[:37], onnx["probabilities"]), 1e-4)


def test_hinge_names_classes_without_probabilities(tmp_path):
    _, model = train(write(tmp_path, x=X, y=LABELS + 1), "loss=hinge")
    table = columns(model, X)
    assert (table["prediction"].astype(int) == LABELS + 1).mean() > 0.9
    assert set(table["probability"]) == {""} and "probabilities" not in exported(model, X)


def test_soft_targets_are_learned_as_probabilities(tmp_path):
    shares = np.exp(X[:, :3]) / np.exp(X[:, :3]).sum(1, keepdims=True)
    _, model = train(write(tmp_path, x=X, y=shares), "train.epochs=15")
    np.testing.assert_allclose(exported(model, X)["probabilities"], shares, atol=0.05)


def test_multi_label(tmp_path, sklearn):
    _, model = train(write(tmp_path, **with_test(X, FLAGS)))
    present, scores = exported(model, X[:37])["probabilities"] > 0.5, model.evaluate()
    assert scores["f1"] == pytest.approx(sklearn.metrics.f1_score(FLAGS[:37], present, average="macro"))
    assert scores["accuracy"] > 0.9
    expected = [";".join(map(str, np.flatnonzero(row))) for row in present]
    assert columns(model, X[:37])["prediction"].tolist() == expected


def test_regression_is_standardised_for_the_loss_only(tmp_path, sklearn):
    _, model = train(write(tmp_path, **with_test(X, PRICES)), "data.validation=0")
    onnx, scores, table = exported(model, X[:37]), model.evaluate(), columns(model, X[:37])
    errors = onnx["output"] - PRICES[:37]
    assert scores["loss"] == pytest.approx(((errors / PRICES.std(0)) ** 2).mean(), rel=0.05)
    assert scores["rmse"] == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-3)
    assert scores["mae"] == pytest.approx(abs(errors).mean(), rel=1e-3)
    assert scores["r2"] == pytest.approx(sklearn.metrics.r2_score(PRICES[:37], onnx["output"]), abs=1e-4)
    assert scores["r2"] > 0.99
    assert list(table) == ["input", *onnx["columns"]] == ["input", "y0", "y1"] and "classes" not in onnx
    predicted = model.predict(X[:37])
    np.testing.assert_array_equal(table["y1"].astype(predicted.dtype), predicted[:, 1])


@pytest.mark.parametrize("activation", ["relu", "softplus"])
def test_a_final_activation_bounds_the_targets_own_units(tmp_path, activation):
    layers = ["dense: {units: 1, kernel_initializer: zeros, bias_initializer: ones}", activation]
    _, model = train(write(tmp_path, layers, x=X, y=PRICES[:, 0]))
    assert model.evaluate()["r2"] > 0.95


def test_a_class_for_each_pixel_with_one_ignored(tmp_path):
    masks = np.where(RANDOM.random(MASKS.shape) < 0.2, 5, MASKS * 10)
    loss = "loss=[{cross_entropy: {ignore: 5}}, {dice: {loss_weight: 0.5}}]"
    _, model = train(write(tmp_path, [PIXELWISE], x=IMAGES, y=masks), loss, SCALED, "optimizer.lr=0.3")
    assert model.evaluate().items() > {"accuracy": 1, "iou": 1}.items()
    assert exported(model, IMAGES[:3])["classes"] == ["0", "10", "20"]
    predictions(model, IMAGES[:3], output=tmp_path / "masks").write(tmp_path / "masks")
    np.testing.assert_array_equal(Image.open(tmp_path / "masks" / "new-2.png"), MASKS[2] * 10)
    with pytest.raises(InputError, match="or a folder, for PNG masks"):
        predictions(model, IMAGES[:3])


@pytest.mark.parametrize(
    ("ending", "loss"),
    [([], "mse"), (["sigmoid"], "mse"), (["sigmoid"], "binary_cross_entropy"), ([], "binary_cross_entropy")],
)
def test_an_autoencoder_gives_raw_pixels_back(tmp_path, ending, loss):
    config = write(tmp_path, [PIXELWISE, *ending], x=IMAGES, x_test=IMAGES[:7])
    _, model = train(
        config, "data.target=input", SCALED, f"loss={loss}", "train.epochs=50", "optimizer.lr=0.1"
    )
    errors = exported(model, IMAGES[:7])["output"] - IMAGES[:7]
    assert model.evaluate()["rmse"] == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-3)
    assert abs(errors).mean() < 12


@pytest.mark.parametrize("loss", ["triplet", "contrastive", "info_nce"])
def test_an_embedder(tmp_path, sklearn, caplog, loss):
    x, y = X * [1, 1, 1, 9], LABELS
    config = write(tmp_path, ["dense: 5"], x_train=x, y_train=y, x_test=x, y_test=y)
    _, model = train(config, f"loss={loss}", "train.epochs=20", "train.monitor=val_recall_at_1")
    onnx, scores = exported(model, x), model.evaluate()
    assert list(onnx) == ["output", "preprocessing", "cltrain"]
    assert all("are also in the" in message for message in caplog.messages)
    finder = sklearn.neighbors.NearestNeighbors(metric="cosine" if loss == "info_nce" else "euclidean")
    nearest = finder.fit(onnx["output"]).kneighbors(n_neighbors=1, return_distance=False)[:, 0]
    assert scores["recall_at_1"] == pytest.approx((y[nearest] == y).mean()) and scores["recall_at_1"] > 0.8
    np.save(gallery := tmp_path / "known.npy", x)
    table = columns(model, x[:4], gallery=gallery, top=2)
    assert table["neighbour"].tolist() == [f"{gallery}[{row}]" for i in range(4) for row in (i, nearest[i])]
    assert list(columns(model, x[:1])) == ["input", *(f"embedding{i}" for i in range(5))]


def test_rows_sorted_by_class_still_meet_other_classes_in_evaluation(tmp_path):
    config = write(tmp_path, x=X, y=LABELS, x_test=X[:48], y_test=np.arange(48) // 16)
    assert train(config, "loss=triplet")[1].evaluate()["loss"] > 0.5


def test_a_validation_split_with_no_triplet_is_told(tmp_path, caplog):
    result, _ = train(write(tmp_path, x=X, y=LABELS), "loss=triplet", "data.validation=0.02")
    assert result.metrics["val_loss"] == 0
    assert caplog.text.count("triplet finds nothing to measure in these 3 samples") == 1


@pytest.mark.parametrize(
    ("y", "last", "overrides", "message"),
    [
        (LABELS, "dense: 3", ["loss=mse"], "mse: it judges regression targets.*3 classes.*data.task"),
        (PRICES, "dense: 2", ["metrics=accuracy"], "accuracy: .*2 numbers.*choose from: .*mae"),
        (FLAGS, "dense: 3", ["loss=cross_entropy"], "3 labels.*binary_cross_entropy"),
        (LABELS, "dense: 3", ["loss=triplet", "metrics=accuracy"], "Use recall_at_k"),
        (LABELS % 2, "dense: 1", ["loss=[nll, binary_cross_entropy]"], "cannot share its outputs"),
        (LABELS, "dense: 3", ["metrics=top_k"], "k below the model's 3 outputs"),
        (LABELS, "dense: 3", ["metrics=auc", "train.monitor=auc"], "Monitor 'val_auc'"),
        (LABELS, "dense: 3", ["loss={cross_entropy: {class_weights: [1, 2]}}"], "expected 3 numbers"),
        (LABELS, "dense: 3", ["loss={cross_entropy: {class_weights: {7: 2}}}"], "class '7'"),
        (LABELS, "dense: 3", ["loss={cross_entropy: {ignore: 255}}"], "no class '255'"),
        (LABELS, "dense: 3", ["loss={focal: {alpha: 0.2}}"], "use 'class_weights'"),
        (LABELS, "dense: 3", ["data.target=input", "data.task=classification"], "always regression"),
        (PRICES, "dense: 2", ["loss=binary_cross_entropy"], "only values from 0 to 1"),
        (LABELS % 2, "dense: 1", ["loss=cross_entropy"], f":{LAYER_LINE}: .*loss: binary_cross_entropy"),
        (LABELS, "dense: {units: 3, activation: sigmoid}", [], f":{LAYER_LINE}: .*ends in sigmoid"),
        (FLAGS, "dense: {units: 3, activation: softmax}", [], f":{LAYER_LINE}: .*ends in softmax"),
        (X[:, 0], "dense: {units: 1, activation: relu}", [], f":{LAYER_LINE}: .*only values from 0 to inf"),
        (PRICES, "dense: {units: 2, activation: tanh}", [], f":{LAYER_LINE}: .*only values from -1 to 1"),
        (PRICES, "dense: 1", [], rf":{LAYER_LINE}: .*\(batch, 2\), the shape of the targets"),
    ],
)
def test_what_does_not_fit_the_targets_is_refused(tmp_path, y, last, overrides, message):
    with pytest.raises(InputError, match=message):
        check_config(write(tmp_path, [last], x=X, y=y), overrides)
