"""A tiny detector, from training to its predictions, its report and its export."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cltrain
from tests.boxes import coco_scores, export, scenes, write
from tests.hub_models import write_model
from tests.photos import save

pytestmark = pytest.mark.slow

PARTS = scenes((24, 6, 6))
CONFIG = """\
device: numpy
data:
  source: {boxes: {path: d, size: [24, 32]}}
  batch_size: 8
  augment: [mosaic: {scale: [0.9, 1.1], p: 0.2}, random_flip]
model:
  - conv2d: {filters: 8, kernel_size: 4, strides: 4, activation: relu}
  - conv2d: {filters: 16, kernel_size: 5, padding: same, activation: relu}
  - predict_boxes: $outputs
optimizer: {adamw: {lr: 0.01}}
scheduler: cosine
train: {epochs: 25}
"""
SIDES = ("left", "top", "right", "bottom")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detection")
    export(folder / "d", PARTS, "{split}", "{split}/*.xml")
    write(folder / "tiny.yaml", CONFIG)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cltrain.data.row_file.cache_root", lambda: folder / ".cache")
        cltrain.fit(folder / "tiny.yaml", out=folder / "run")
    return folder / "run"


def as_array(rows, stem):
    own = [row for row in rows if Path(row["input"]).stem == stem]
    return [[*(float(x[key]) for key in (*SIDES, "score")), x["class"] == "red"] for x in own]


def test_it_learns_and_pycocotools_gives_evals_scores_for_predicts_rows(cli, run):
    result, rows = cli.json("eval", run), cli.rows("predict", run, run.parent / "d/test", "--threshold", 0)
    assert [*rows[0]] == ["input", "class", "score", *SIDES]
    targets = [[[*box, 1, name == "red"] for name, *box in each.boxes] for each in PARTS["test"]]
    expected = coco_scores([as_array(rows, each.stem) for each in PARTS["test"]], targets)
    assert result["metrics"]["map50"] > 0.8
    for key in ("map50", "map"):
        found = [result["metrics"][key], *(result["classes"][name][key] for name in ("blue", "red"))]
        assert found == pytest.approx([expected[name][key] for name in ("all", 0, 1)], abs=1e-3)
    assert re.search(r"class +map50 +map +precision +recall +f1 +support", cli("eval", run).out)


def test_new_data_may_have_another_format_and_other_class_numbers(cli, run):
    write(export("y", {"train": PARTS["test"]}, "images", "labels/*.txt") / "classes.txt", "red\nblue")
    assert cli.json("eval", run, "--data", "y")["metrics"] == pytest.approx(
        cli.json("eval", run)["metrics"], abs=1e-4
    )
    write("y/classes.txt", "red\ngreen")
    assert "no class 'green'" in cli("eval", run, "--data", "y", status=2).err


def test_boxes_are_in_the_upright_photos_own_pixels_and_are_drawn_there(cli, run):
    each = PARTS["train"][1]
    (exif := Image.Exif())[274] = 6
    photo = each.pixels.repeat(10, 0).repeat(5, 1)
    save(Path("in/a.png"), np.rot90(photo).copy(), exif=exif)
    best, (name, *box) = cli.rows("predict", run, "in")[0], each.boxes[0]
    found = np.array([float(best[side]) for side in SIDES])
    assert best["class"] == name and found / [5, 10, 5, 10] == pytest.approx(box, abs=3)
    cli("predict", run, "in", "-o", "drawn")
    changed = (np.asarray(Image.open("drawn/a.png")) != photo).any(-1)
    assert changed[int(found[3]) - 1, int(found[0]) : int(found[2])].all() and changed.mean() < 0.3
    cli("predict", run, "in", "-o", "drawn", "--threshold", 1)
    np.testing.assert_array_equal(Image.open("drawn/a.png"), photo)
    assert "would be mixed" in cli("predict", run, "in", "-o", run.parent / "d/train", status=2).err


def test_finding_nothing_gives_an_empty_table(cli, run):
    from pyarrow import parquet

    photos = run.parent / "d/test"
    assert cli("predict", run, photos, "--threshold", 1).out == f"input,class,score,{','.join(SIDES)}\n"
    cli("predict", run, photos, "--threshold", 1, "-o", "none.parquet")
    assert parquet.read_table("none.parquet").shape == (0, 7)


def test_onnxruntime_gives_predicts_boxes(cli, run):
    onnxruntime, photos = pytest.importorskip("onnxruntime"), np.array([x.pixels for x in PARTS["test"]])
    cli("export", run, "-o", "m.onnx")
    assert "Give its run folder" in cli("eval", "m.onnx", status=2).err
    [found] = onnxruntime.InferenceSession("m.onnx").run(None, {"input": np.float32(photos)})
    np.testing.assert_allclose(found, cltrain.load(run, device="numpy").predict(photos), atol=1e-4)
    rows = as_array(cli.rows("predict", run, run.parent / "d/test"), "te.0")
    np.testing.assert_allclose(found[0, : len(rows)] * [32, 24, 32, 24, 1, 1], rows, atol=0.01)
    assert found[0, len(rows), 4] < 0.25 <= found[0, len(rows) - 1, 4]


def test_the_report_shows_the_worst_misses_and_false_alarms(cli, run):
    part = [
        each._replace(boxes=[("red", 0, 0, 3, 3)]) if n == 2 else each
        for n, each in enumerate(PARTS["train"])
    ]
    export("wrong", {"train": part}, "", "*.xml")
    cli("report", run, "--data", "wrong", "-o", "page.html", "--device", "numpy")
    page = Path("page.html").read_text(encoding="utf-8")
    assert "Scores by class" in page
    for title in ("Worst misses", "Worst false alarms"):
        assert re.search(r"tr\.\d+", page.partition(title)[2])[0] == "tr.2"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model=[conv2d: {filters: $outputs, kernel_size: 1}]", "Use the block 'detector'"),
        ("loss=cross_entropy", "choose from: task_aligned"),
        ("data.task=classification", "boxes of 2 classes, which do not suit"),
        ("data.source={random: {shape: [24, 32, 3]}}", "mosaic"),
    ],
)
def test_what_does_not_suit_is_told(cli, run, override, message):
    assert message in " ".join(cli("check", run.parent / "tiny.yaml", override, status=2).err.split())


def test_a_full_list_of_boxes_is_told(cli, run):
    cli(
        "fit",
        run.parent / "tiny.yaml",
        "train.max_steps=1",
        "data.task={detection: {max_boxes: 2}}",
        "--out",
        "r",
    )
    assert len(cli.rows("predict", "r", run.parent / "d/test/te.0.png", "--threshold", 0)) == 2
    assert "limit of 2 boxes" in cli.err


@pytest.mark.parametrize("family", ["resnet", None])
def test_the_stock_detector_trains_and_moves_to_other_classes(cli, run, family):
    if family:
        write_model(family, "weights")
    backbone = f"backbone: {Path('weights').resolve()}, " * bool(family)
    options = f"model=[detector: {{{backbone}filters: 8}}]", "data.source.size=[32, 64]", "train.max_steps=1"
    cli("fit", run.parent / "tiny.yaml", *options, "--out", "first")
    assert cltrain.load("first", device="numpy").predict(np.zeros((32, 64, 3), np.uint8)).shape == (1, 42, 6)
    part = [
        each._replace(boxes=[("one", *box) for _, *box in each.boxes]) for each in scenes((40,))["train"][24:]
    ]
    other = f"data.source.path={export('other', {'train': part}, '', '*.xml').resolve()}"
    cli("fit", run.parent / "tiny.yaml", *options, other, f"train.init_from={Path('first').resolve()}")
    assert "head.boxes, is left behind" in cli.err


def test_folds_are_scored_beside_the_baseline(cli, run):
    source = f"data.source.path={run.parent / 'd/train'}"
    options = source, "data.validation={folds: 2}", "data.augment=[]", "train.epochs=1"
    assert cli.json("fit", run.parent / "tiny.yaml", *options)["baseline"]["metrics"]["val_map"] == 0
