"""What the page says, against figures that are worked out here."""

import base64
import csv
import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cltrain.inference import baseline
from cltrain.inference.evaluation import load_splits
from cltrain.inference.loading import load_model
from cltrain.report.page import number, percent
from tests.report import kinds
from tests.report.kinds import DENSE, MARKUP, PIXELWISE, Page, arrays

X = np.random.default_rng(1).normal(size=(200, 4)).astype("f4")
CLASSES = np.digitize(X[:, 0] + X[:, 1] ** 2, [0.7, 2])


def cards(page):
    """The model's figure and the baseline's, by metric."""
    found = re.findall(r"\|(\w+)\|([^|]+)\|(?:beats|does not beat)\| the baseline, ([^|]+)", page.pieces)
    return {name: (own, other) for name, own, other in found}


def validation(run):
    """The outputs and targets of the validation split, and the targets of the training split."""
    model = load_model(run, "numpy")
    train, part = (load_splits(model)[0][name] for name in ("train", "validation"))
    outputs = model.predictor(part.inputs)["output"]
    return outputs, np.asarray(part.targets["output"]), np.asarray(train.targets["output"])


def pixels(picture):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(picture["src"].split(",")[1]))), int)


@pytest.mark.parametrize("model", [DENSE, "[dense: $outputs, softmax]"])
def test_a_classifier(model, sklearn):
    run = arrays(model, x=X, y=CLASSES)
    page, (outputs, y, trained) = Page(run), validation(run)
    shares = outputs if "softmax" in model else np.exp(outputs) / np.exp(outputs).sum(1, keepdims=True)
    said, prior = shares.argmax(1), np.bincount(trained) / len(trained)
    assert cards(page) == {
        "accuracy": (number((said == y).mean()), number((y == prior.argmax()).mean())),
        "loss": (number(sklearn.metrics.log_loss(y, shares)), number(-np.log(prior[y]).mean())),
    }
    matrix = [[int(cell or 0) for cell in row[1:]] for row in page.rows["confusion-matrix"][1:]]
    assert matrix == sklearn.metrics.confusion_matrix(y, said).tolist()
    scores = zip(*sklearn.metrics.precision_recall_fscore_support(y, said, zero_division=0), strict=True)
    expected = [[*map(percent, each[:3]), str(each[3])] for each in scores]
    assert [row[1:] for row in page.rows["scores-by-class"][1:]] == expected
    row = (shares.max(1) / shares[np.arange(len(y)), y]).argmax()
    first = page.rows["worst-mistakes"][1]
    assert first[:3] == [str(y[row]), str(said[row]), percent(shares[row].max())]
    assert first[-1] == f"validation[{row}]"
    assert page.rows["layers"][2] == ["dense_1", "dense", "3", "15"]


@pytest.mark.parametrize("model", [DENSE, "[dense: $outputs, sigmoid]"])
def test_one_score_for_two_classes(model, sklearn):
    run = arrays(model, "loss=binary_cross_entropy", x=X, y=CLASSES > 0)
    page, (outputs, y, trained) = Page(run), validation(run)
    said = outputs[:, 0] > (0.5 if "sigmoid" in model else 0)
    matrix = [[int(cell or 0) for cell in row[1:]] for row in page.rows["confusion-matrix"][1:]]
    assert matrix == sklearn.metrics.confusion_matrix(y, said).tolist()
    assert cards(page)["loss"][1] == number(sklearn.metrics.log_loss(y, np.full(len(y), trained.mean())))


def test_a_misfiled_photo_is_the_worst_mistake():
    page = Page(kinds.photos())
    first = page.pictures("worst-mistakes")[0]
    assert first["alt"] == f"{MARKUP}/<b>stray.png"
    np.testing.assert_array_equal(pixels(first), Image.open(Path("photos/val", first["alt"])))
    original, *draws = map(pixels, page.pictures("augmented-samples")[:4])
    assert len({each.tobytes() for each in (original, *draws)}) == 4
    assert all(0 < (each != original).mean() < 0.6 for each in draws)


def test_rows_are_quoted_from_their_table():
    run = kinds.prices()
    page, (outputs, y, trained) = Page(run), validation(run)
    header, *rows = page.rows["worst-mistakes"]
    assert header == ["true", "predicted", "size", MARKUP, "sample"]
    assert rows[0][0] == number(y.flat[abs(outputs - y).argmax()])
    lines = Path("t.csv").read_text().splitlines()
    for price, _, size, remark, place in rows:
        assert lines[int(place.removeprefix("t.csv:")) - 1].startswith(f"{size},{remark},")
        assert float(price) == pytest.approx(float(remark[3:]), rel=1e-3)
    constant = np.sqrt(np.mean((y - trained.mean()) ** 2))
    assert float(cards(page)["rmse"][1]) < constant / 4  # The linear model's.
    assert f"rmse {constant:.4f}" in (run / "report.html").read_text(encoding="utf-8")


def test_each_of_several_outputs_has_its_sections_without_the_rows_that_lack_its_target():
    run = kinds.listings()
    page, model = Page(run), load_model(run, "numpy")
    part = load_splits(model)[0]["validation"]
    outputs, known = model.predictor(part.inputs), part.labelled("sold")
    assert 0 < len(known) < len(part)
    right = outputs["sold"].argmax(1)[known] == part.targets["sold"][known]
    priced = part.labelled("price")
    errors = (outputs["price"] - part.targets["price"])[priced]
    assert cards(page)["sold_accuracy"][0] == number(right.mean())
    assert cards(page)["price_rmse"][0] == number(np.sqrt(np.mean(errors**2)))
    assert sum(int(row[-1]) for row in page.rows["sold:-scores-by-class"][1:]) == len(known)
    with Path("t.csv").open(encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    for target in ("price", "sold"):
        header, *rows = page.rows[f"{target}:-worst-mistakes"]
        assert len(page.pictures(f"{target}:-worst-mistakes")) == len(rows) > 0
        for row in (dict(zip(header, each, strict=True)) for each in rows):
            written = table[int(row["sample"].removeprefix("t.csv:")) - 2]
            assert (row["size"], row["the text"]) == (written["size"], written["the text"])
            assert row["true"] == (written[target] if target == "sold" else number(float(written[target])))
    assert len(page.pictures("augmented-samples")) == 24


def test_texts_are_quoted_as_written():
    assert Page(kinds.texts()).rows["worst-mistakes"][1][3].startswith(f"{MARKUP} Says ")


def test_several_targets_are_ranked_in_their_own_deviations():
    y = np.stack([1000 * X[:, 0], np.sin(9 * X[:, 1])], axis=1)
    page = Page(arrays(DENSE, x=X, y=y))
    assert [row[0] for row in page.rows["residuals"][1:]] == ["y1", "y0"]
    assert page.rows["worst-mistakes"][1][0] == "y1"


def test_labels_that_are_missed_or_extra():
    run = kinds.labels()
    page, (outputs, y, _) = Page(run), validation(run)
    for *listed, _, place in page.rows["worst-mistakes"][1:]:
        said, truth = (each[int(place[11:-1])] > 0 for each in (outputs, y))
        expected = (said & truth, truth & ~said, said & ~truth)
        assert listed == [", ".join(map(str, np.flatnonzero(each))) or "none" for each in expected]
    assert len(page.rows["worst-mistakes"]) > 3


def test_masks_leave_the_ignored_class_out():
    x = np.random.default_rng(0).normal(size=(40, 8, 8, 1)).astype("f4")
    y = np.where(x[..., 0] > 0.5, 7, 3)
    y[:, 0] = 0
    run = arrays(PIXELWISE, "loss={cross_entropy: {ignore: 0}}", x=x, y=y)
    page, (outputs, wanted, _) = Page(run), validation(run)
    assert [(row[0], row[-1]) for row in page.rows["scores-by-class"][1:]] == [
        (name, str((wanted == place).sum())) for place, name in ((1, "3"), (2, "7"))
    ]
    shares = (outputs.argmax(-1) + 1 != wanted)[:, 1:].mean((1, 2))
    assert f"predictedwrong pixels {percent(shares.max())}" in page.texts["masks"]
    _, truth, answer = map(pixels, page.pictures("masks")[:3])
    assert not truth[0].any()
    for drawn, labels in ((truth, wanted - 1), (answer, outputs.argmax(-1))):
        np.testing.assert_array_equal((drawn[..., 0] > drawn[..., 2])[1:], labels[shares.argmax(), 1:] == 1)


def test_masks_are_named_by_their_files():
    assert f"% {MARKUP}" in " ".join(Page(kinds.masks()).texts["masks"].split())


def test_an_embedder_is_compared_with_its_raw_inputs(sklearn):
    run = arrays("[dense: 3]", "loss=triplet", x=X, y=CLASSES)
    page, (outputs, y, _) = Page(run), validation(run)
    raw = load_splits(load_model(run))[0]["validation"].inputs["input"]
    own, other = (sklearn.neighbors.NearestNeighbors().fit(x).kneighbors()[1][:, 0] for x in (outputs, raw))
    assert cards(page) == {"recall_at_1": (number((y[own] == y).mean()), number((y[other] == y).mean()))}
    assert len(page.rows["neighbours"]) > 6
    for row in page.rows["neighbours"]:
        assert row[0] == "class" or row[1] == str(y[own[int(row[-1][11:-1])]])


def test_an_autoencoder_is_compared_with_the_mean_picture():
    run = kinds.autoencoder()
    page, (outputs, y, trained) = Page(run), validation(run)
    assert cards(page)["rmse"][1] == number(np.sqrt(np.mean((y - trained.mean(0)) ** 2)))
    row = ((outputs - y) ** 2).sum((1, 2, 3)).argmax()
    given, answer = map(pixels, page.pictures("reconstructions")[:2])
    np.testing.assert_array_equal(given, y[row])
    np.testing.assert_allclose(answer, outputs[row].clip(0, 255), atol=0.51)


@pytest.mark.slow
def test_a_thousand_classes_make_a_small_page():
    run = kinds.many_classes()
    page = Page(run)
    assert (run / "report.html").stat().st_size < 220_000
    assert len(page.rows["confusion-matrix"]) == 15
    assert len(page.rows["scores-by-class"]) == 1002


@pytest.mark.parametrize(
    "limit", [("MOST_SAMPLES", 20), ("MOST_OUTPUT_VALUES", 60), ("MOST_INPUT_VALUES", 80)]
)
def test_a_large_split_is_sampled_and_says_so(limit, monkeypatch):
    monkeypatch.setattr(baseline, *limit)
    run = arrays(DENSE, x=X, y=CLASSES)
    page, (_, y, _) = Page(run), validation(run)
    assert "20 of the 50 validation samples" in page.text
    assert sum(int(row[-1]) for row in page.rows["scores-by-class"][1:]) == 20
    assert {row[0] == str(y[int(row[-1][11:-1])]) for row in page.rows["worst-mistakes"][1:]} == {True}


SEQUENCES, IMAGES = X.reshape(50, 8, 2), X.reshape(50, 4, 4, 1)
OTHER_TARGETS = {
    "soft": (DENSE, X, np.eye(3)[CLASSES] * 0.7 + 0.1, (), "worst-mistakes"),
    "hinge": (DENSE, X, CLASSES, ("loss=hinge",), "worst-mistakes"),
    "no metrics": (DENSE, X, CLASSES, ("metrics=[]",), "worst-mistakes"),
    "two losses": (DENSE, X, CLASSES, ("loss=[cross_entropy, triplet]",), "worst-mistakes"),
    "one validation sample": (DENSE, X, X[:, 0], ("data.validation=0.001",), "residuals"),
    "a lone embedding": ("[dense: 2]", X, CLASSES, ("data.validation=0.001", "loss=triplet"), "neighbours"),
    "shares": ("[dense: 1, sigmoid]", X, abs(np.sin(X[:, 0])), ("loss=binary_cross_entropy",), "residuals"),
    "a class a step": (DENSE, SEQUENCES, (np.sin(9 * SEQUENCES[..., 0]) > 0) * 2, (), "worst-mistakes"),
    "values a step": (DENSE, SEQUENCES, SEQUENCES**2, (), "residuals"),
    "vectors back": (DENSE, X, CLASSES, ("data.target=input",), "reconstructions"),
    "depth": (PIXELWISE, IMAGES, IMAGES**2, (), "residuals"),
    "labels a pixel": (PIXELWISE, IMAGES, IMAGES**2 > [1, 2], ("data.task=multi_label",), "worst-mistakes"),
    "mixup": (kinds.POOLED, IMAGES, CLASSES[:50], ("data.augment=[mixup, cutmix]",), "augmented-samples"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", OTHER_TARGETS)
def test_every_other_kind_of_target_gets_its_section(case):
    model, x, y, overrides, section = OTHER_TARGETS[case]
    assert section in Page(arrays(model, *overrides, "train.epochs=1", x=x, y=y)).texts
