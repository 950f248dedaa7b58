"""What `eval` says of each class, against scikit-learn."""

import numpy as np
import pytest

import cltrain
from tests.report.kinds import DENSE, PIXELWISE, arrays

X = np.random.default_rng(2).normal(size=(90, 4, 4, 2)).astype("f4")
NOISY = X[..., 0] + np.sin(9 * X[..., 1])
FLAT = "[flatten, dense: $outputs]"
CASES = {
    "classes": (FLAT, np.digitize(NOISY[:, 0, 0], [0, 1]), ()),
    "shuffled batches": (FLAT, np.digitize(NOISY[:, 0, 0], [0, 1]), ("loss=[cross_entropy, triplet]",)),
    "one score": ("[flatten, dense: 1, sigmoid]", NOISY[:, 0, 0] > 0, ()),
    "labels": ("[flatten, dense: $outputs, sigmoid]", NOISY[:, 0, :3] > 0, ("data.task=multi_label",)),
    "masks": (PIXELWISE, np.digitize(NOISY, [-1, 0, 1]), ("loss={cross_entropy: {ignore: 1}}",)),
}


@pytest.mark.parametrize("case", CASES)
def test_scores(cli, sklearn, case):
    model, y, overrides = CASES[case]
    arrays(model, *overrides, x_train=X[:50], y_train=y[:50], x_test=X[50:], y_test=y[50:])
    found, outputs, y = cli.json("eval", "run"), cltrain.load("run", device="numpy").predict(X[50:]), y[50:]
    said = (outputs > 0.5).squeeze() if "sigmoid" in model else outputs.argmax(-1)
    if case == "masks":
        said, y = np.array([0, 2, 3])[said][y != 1], y[y != 1]
        assert list(found["classes"]) == ["0", "2", "3"]
        iou = [each["iou"] for each in found["classes"].values()]
        assert iou == pytest.approx(sklearn.metrics.jaccard_score(y, said, average=None))
    expected = sklearn.metrics.precision_recall_fscore_support(y, said, zero_division=0)
    for key, values in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        assert [each[key] for each in found["classes"].values()] == pytest.approx(values)
    assert cli("eval", "run").out.splitlines()[-1].split()[1] == f"{expected[0][-1]:.4f}"


def test_of_many_classes_the_weakest_are_printed(cli):
    y = np.arange(400) % 40
    arrays(DENSE, "train.epochs=1", x=np.eye(40)[y] * (y < 20)[:, None], y=y)
    scores = cli.json("eval", "run")["classes"]
    *lines, last = cli("eval", "run").out.splitlines()[4:]
    assert [scores[line.split()[0]]["f1"] for line in lines] == sorted(x["f1"] for x in scores.values())[:30]
    assert "30 of 40" in last


def test_regression_has_none(cli):
    arrays(FLAT, x=X, y=NOISY[:, 0, 0])
    assert cli.json("eval", "run")["classes"] == {}
    assert len(cli("eval", "run").out.splitlines()) == 2
