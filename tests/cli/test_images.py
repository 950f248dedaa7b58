"""From folders of images to predictions, as users type it."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import cltrain
from cltrain.data.images import loading
from cltrain.tasks.sections import class_colours
from tests.photos import class_folders, photo, save, scene

PHOTOS, NEW = Path("photos"), Path("new")
MASKS = "{image_masks: {images: images, masks: masks, size: 8%s}}"
PIXELWISE = "[conv2d: {filters: $outputs, kernel_size: 1}]"


@pytest.fixture
def classifier(cli):
    class_folders(PHOTOS, ("red", "green", "blue"))
    cli.fit("{image_folder: {path: photos, size: 4}}")
    return cli


def test_predict_needs_only_the_model_and_keeps_the_inputs_order(classifier, monkeypatch):
    monkeypatch.setattr(loading, "_MOST_ROWS", 2)
    shutil.rmtree(PHOTOS)
    files = [photo(Path("z.JPG"), "blue", (30, 50)), photo(NEW / "a.png"), photo(NEW / "b/c.webp", "green")]
    (NEW / "._a.png").write_bytes(b"\0")
    np.save("x.npy", pixels := np.full((1, 4, 4, 3), (20, 20, 200), np.uint8))
    rows = classifier.rows("predict", "run", "z.JPG", NEW, "x.npy")
    assert [row["input"] for row in rows] == [*map(str, files), "x.npy[0]"]
    assert [row["prediction"] for row in rows] == ["blue", "red", "green", "blue"]
    assert classifier.json("predict", "run", "z.JPG", NEW, "x.npy", "-o", "out.npy")["samples"] == 4
    outputs = np.load("out.npy")
    assert outputs.argmax(1).tolist() == [0, 2, 1, 0]
    np.testing.assert_allclose(outputs[3:], cltrain.load("run", device="numpy").predict(pixels), rtol=1e-5)


@pytest.mark.parametrize(("option", "expected"), [("", "red"), (", resize: crop", "green")])
def test_predict_resizes_as_training_did(cli, option, expected):
    class_folders(PHOTOS)
    cli.fit(f"{{image_folder: {{path: photos, size: 4{option}}}}}")
    wide = np.full((20, 200, 3), (220, 30, 30), np.uint8)
    wide[:, 80:120] = (30, 220, 30)
    assert cli.rows("predict", "run", save(Path("wide.png"), wide))[0]["prediction"] == expected


def test_a_model_keeps_the_scale_of_its_training_images(cli):
    for number in range(16):
        save(
            PHOTOS / f"{number % 2}/{number}.tif",
            np.full((4, 4), 100 + number % 2 * 200 + number, np.float32),
        )
    cli.fit("{image_folder: photos}")
    spotted = np.full((4, 4), 110, np.float32)
    spotted[0, 0] = 1e6
    files = [save(NEW / "a.tif", spotted), save(NEW / "b.tif", np.full((4, 4), 290, np.float32))]
    assert [row["prediction"] for row in cli.rows("predict", "run", *files)] == ["0", "1"]
    save(PHOTOS / "1/new.tif", np.full((4, 4), 330, np.float32))
    assert cli.json("eval", "run")["metrics"]["accuracy"] == 1
    save(NEW / "c.tif", np.full((4, 4), 30_000, np.float32))
    assert "values from 100 to 315" in cli("predict", "run", NEW, status=2).err


def test_predict_names_all_broken_images(classifier):
    photo(NEW / "b.png")
    for name in "ac":
        (NEW / f"{name}.png").touch()
    error = classifier("predict", "run", NEW, "-o", "out.csv", status=2).err
    assert "a.png" in error and "c.png" in error and not Path("out.csv").exists()
    assert len(classifier.rows("predict", "run", NEW, "--skip-broken")) == 1 and "c.png" in classifier.err
    assert "nothing there" in classifier("predict", "run", "absent", status=2).err
    Path("empty").mkdir()
    assert "found none" in classifier("predict", "run", "empty", status=2).err


def test_formulas_and_markup_stay_text(cli):
    class_folders(PHOTOS, {"=1+1": "red", "<b>": "green", "[red]": "blue"})
    cli.fit("{image_folder: photos}")
    names = [photo(Path("=2+2.png")), photo(Path("[bold].png"), "green"), photo(Path('a,"b.png'), "blue")]
    rows = [(row["input"], row["prediction"]) for row in cli.rows("predict", "run", *names)]
    assert rows == [("'=2+2.png", "'=1+1"), ("[bold].png", "<b>"), ('a,"b.png', "[red]")]
    assert ["[red]", "6", "2"] in [line.split() for line in cli("check", "tiny.yaml").out.splitlines()]
    assert "<b>, =1+1, [red]" in cli("init", PHOTOS).out


def test_a_file_name_in_no_encoding(classifier):
    photo(NEW / os.fsdecode(b"caf\xe9.png"))
    assert classifier.rows("predict", "run", NEW)[0]["prediction"] == "red"
    classifier("predict", "run", NEW, "-o", "out.csv")
    assert b"caf\xe9.png,red" in Path("out.csv").read_bytes()


def test_eval_matches_new_classes_by_name(classifier):
    class_folders(NEW, {"red": "red", "green": "blue"}, 2)
    result = classifier.json("eval", "run", "--data", NEW)
    assert (result["samples"], result["metrics"]["accuracy"]) == (4, 0.5)
    (NEW / "labels.csv").write_text("file;kind\nred/0.png;red\ngreen/0.png;blue\n")
    assert classifier.json("eval", "run", "--data", NEW / "labels.csv")["metrics"]["accuracy"] == 1
    photo(NEW / "pink/0.png")
    assert "no class 'pink'" in classifier("eval", "run", "--data", NEW, status=2).err
    assert "only loose images" in classifier("eval", "run", "--data", NEW / "red", status=2).err


def test_eval_on_arrays(classifier):
    x = np.full((2, 4, 4, 3), (220, 30, 30), np.uint8)
    for y in (["red", "blue"], [2, 0], [[0, 0, 1], [1, 0, 0]]):
        np.savez("new.npz", x=x, y=y)
        assert classifier.json("eval", "run", "--data", "new.npz")["metrics"]["accuracy"] == 0.5
    for y, message in (([2, 3], "no class '3'"), ([2], "in the shape (2,)")):
        np.savez("new.npz", x=x, y=y)
        assert message in classifier("eval", "run", "--data", "new.npz", status=2).err


def test_regression_from_a_table(cli):
    for root, levels in ((PHOTOS, range(30, 230, 10)), (NEW, (55, 155))):
        rows = [f"{photo(root / f'{n}.png', (n, n, n)).name},{n * 10 + 0.5}\n" for n in levels]
        (root / "labels.csv").write_text("name,price\n" + "".join(rows))
    cli.fit("{image_folder: {path: photos, labels: photos/labels.csv}}", "train.epochs=30")
    prices = [float(row["price"]) for row in cli.rows("predict", "run", NEW)]
    assert prices == pytest.approx([1550, 550], abs=60)
    errors = np.subtract(prices, [1550.5, 550.5])
    assert cli.json("eval", "run", "--data", NEW)["metrics"]["mae"] == pytest.approx(abs(errors).mean(), 1e-3)


def test_a_gallery_of_images(cli):
    class_folders(PHOTOS, ("red", "green", "blue"))
    cli.fit("{image_folder: photos}", "loss=triplet", model="[global_avg_pool, dense: 4]")
    rows = cli.rows("predict", "run", PHOTOS / "green/3.png", "--gallery", PHOTOS, "--top", 3)
    assert Path(rows[0]["neighbour"]) == PHOTOS / "green/3.png"
    assert [Path(row["neighbour"]).parent.name for row in rows] == ["green"] * 3


def test_check_counts_classes_and_tells_of_uneven_ones(cli):
    class_folders(PHOTOS, ["red"], 20)
    class_folders(PHOTOS, ["green"], 1)
    cli("init", PHOTOS)
    counts = cli.json("check", "photos.yaml")["classes"]
    assert counts == {"green": {"train": 1, "validation": 0}, "red": {"train": 16, "validation": 4}}
    assert "uneven" in cli.err and "no validation sample has the class green" in cli.err


@pytest.mark.parametrize("values", [(0, 7), ((0, 0, 0), (255, 0, 128))])
def test_masks_come_at_each_images_size_with_their_own_values(cli, values):
    for number in range(12):
        scene(Path(), number, values=values)
    assert cli.fit(MASKS % "", "train.monitor=val_loss", model=PIXELWISE)["metrics"]["val_iou"] == 1
    truths = {
        stem: scene(NEW, stem, size, values) for stem, size in (("wide", (24, 64)), ("a/tall", (90, 16)))
    }
    cli("predict", "run", NEW / "images", "-o", "out")
    for stem, truth in truths.items():
        np.testing.assert_array_equal(Image.open(f"out/{stem}.png"), Image.open(truth))
    assert cli.json("eval", "run", "--data", NEW)["metrics"]["iou"] == 1
    for folder in (NEW / "images", NEW / "images/inside", "masks"):
        assert "Choose another" in cli("predict", "run", NEW / "images", "-o", folder, status=2).err
    scene(NEW, "odd", values=(0, 9))
    assert "no class '9'" in cli("eval", "run", "--data", NEW, status=2).err


def test_an_ignored_value_gets_no_output_and_strays_are_named(cli):
    for number in range(12):
        mask = np.array(Image.open(path := scene(Path(), number, values=(0, 1))))
        mask[:4] = 255
        save(path, mask)
    photo(Path("images/alone.png"))
    save(Path("masks/stray.png"), mask)
    assert cli.fit(MASKS % ", ignore: 255", model=PIXELWISE)["metrics"]["val_accuracy"] == 1
    assert "alone.png" in cli.err and "stray.png" in cli.err
    assert cli.json("check", "tiny.yaml")["layers"][-1]["shape"] == [8, 8, 2]
    assert "the source ignores '255'" in cli("check", "tiny.yaml", "loss={dice: {ignore: 0}}", status=2).err
    Path("images/0.png").write_bytes(b"")
    Path("masks/1.png").write_bytes(b"")
    assert "2 of the images" in cli("check", "tiny.yaml", status=2).err
    assert sum(cli.json("check", "tiny.yaml", "data.source.skip_broken=true")["samples"].values()) == 10


def test_named_classes_keep_their_values(cli):
    for number in range(12):
        mask = np.array(Image.open(path := scene(Path(), number, values=(3, 7))))
        mask[:2] = 9
        save(path, mask)
    source = MASKS % ", classes: {7: car, 3: road, 9: void, 11: bus}, ignore: void"
    cli.fit(source, "train.monitor=val_loss", model=PIXELWISE)
    assert "classes:    2 (road, car)\nignored:    void" in cli("check", "tiny.yaml").out
    assert "void (ignored)" in cli.out and "car" in Path("run/report.html").read_text("utf-8")
    truth = scene(NEW, "a", values=(3, 7))
    cli("export", "run", "-o", "m.onnx")
    assert {x.key: x.value for x in onnx.load("m.onnx").metadata_props}["classes"] == '["road", "car"]'
    for model in ("run", "m.onnx"):
        cli("predict", model, NEW / "images", "-o", "out")
        np.testing.assert_array_equal(Image.open("out/a.png"), Image.open(truth))
    assert cli.json("eval", "run", "--data", NEW)["metrics"]["iou"] == 1
    assert "road" in cli("eval", "run").out


@pytest.mark.parametrize(
    ("overrides", "monitor"),
    [([], "val_iou"), (["data.validation=0"], "iou"), (["metrics=[accuracy]"], "val_loss")],
)
def test_the_best_masks_are_chosen_by_iou(cli, overrides, monitor):
    for number in range(8):
        scene(Path(), number)
    cli.fit(MASKS % "", "train.epochs=1", *overrides, model=PIXELWISE)
    assert f"monitor: {monitor}," in Path("run/config.yaml").read_text()


def test_overlays_tint_the_photo_where_there_is_something(cli):
    for number in range(12):
        scene(Path(), number)
    cli.fit(MASKS % "", "train.monitor=val_loss", model=PIXELWISE)
    found = np.asarray(Image.open(scene(NEW, "a", (24, 64)))) > 0
    cli("predict", "run", NEW / "images", "-o", "out", "--overlay")
    shown, drawn = (np.asarray(Image.open(path)) for path in (NEW / "images/a.png", "out/a.png"))
    np.testing.assert_array_equal(drawn[~found], shown[~found])
    np.testing.assert_allclose(drawn[found], shown[found] / 2 + class_colours(2)[1] / 2, atol=1)
    assert "Give -o a folder" in cli("predict", "run", NEW, "-o", "x.npy", "--overlay", status=2).err


def competition(make=lambda path, shade: photo(path, (shade,) * 3), cell="{}"):
    """The price needs both the photo and the number. Training and test photos have the same names."""
    for split, count in (("train", 48), ("test", 4)):
        rows = []
        for n in range(count):
            is_bright = (n % 2 == 0) == (split == "train")
            make(Path(f"d/{split}/p{n}.png"), 200 if is_bright else 50)
            rows.append(f"{cell.format(f'p{n}')},{(area := n // 2 % 5 + 0.5)},{area + 10 * is_bright}\n")
        Path(f"d/{split}.csv").write_text("photo,area,price\n" + "".join(rows))


@pytest.mark.parametrize("cell", ["{}", "{}.png"])
@pytest.mark.parametrize("data", ["d", "d/train.csv"])
def test_init_makes_inputs_of_the_numbers_beside_photos(cli, data, cell):
    competition(cell=cell)
    cli("init", data, "--target", "price", "-o", "my.yaml")
    assert re.search(r"inputs:\n +photo +image .*\n +area +number", cli("check", "my.yaml").out)
    assert "task: regression" in Path("my.yaml").read_text()


@pytest.mark.parametrize("deep", [False, True])
def test_a_tables_photos_are_found_by_name_and_decoded_as_in_folders(cli, deep):
    def strip(path, shade):
        pixels = np.full((4, 32), 50 + int(path.stem[1:]) % 4)
        pixels[:, :4] = shade * 1.25  # Outside the middle.
        save(path, (pixels * 4).astype(np.uint16) if deep else pixels.astype(np.uint8))

    competition(strip)
    source = "{table: {path: d/train.csv, target: price, columns: {photo: {image: {size: 8, resize: pad}}}}}"
    model = "[flatten: {input: photo}, concat: columns, dense: $outputs]"
    cli.fit(source, "optimizer.lr=0.02", model=model)
    prices = [float(row["price"]) for row in cli.rows("predict", "run", "d/test.csv", "--keep", "area")]
    assert prices == pytest.approx([0.5, 10.5, 1.5, 11.5], abs=1.5)
    Path("d/test/p0.png").unlink()
    assert "p0" in cli("predict", "run", "d/test.csv", status=2).err


@pytest.mark.parametrize("task", [None, "embedding", "regression"])
def test_init_writes_the_task(cli, task):
    class_folders(PHOTOS, {"1": "red", "2": "green"})
    Path("labels.csv").write_text("file,y\n" + "".join(f"{c}/{n}.png,{c}\n" for c in "12" for n in range(8)))
    for data in (PHOTOS, "labels.csv"):
        cli("init", data, "-o", config := Path(f"{data}.yaml"), *(["--task", task] if task else []))
        assert (
            f"task: {task or 'classification'}" in config.read_text() and "image_folder" in config.read_text()
        )
        cli("check", config)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("ignore: #0080c0", "in quotes: '#0080c0'"),
        ("classes:\n        #0080c0: sky", "in quotes: '#0080c0'"),
        ("ignore: 255", "no mask holds the value 255. They hold 0, 7"),
        ("ignore: void", "expected a whole number"),
        ("classes: {0: a, 1: b}", "no mask holds the value 1"),
        ("classes: {0: a, 7: a}", "same name"),
        ('masks: "data\\new\\train"', "a backslash starts an escape"),
    ],
)
def test_slips_in_a_config_for_masks(cli, option, message):
    for number in range(4):
        scene(Path(), number)
    source = f"data:\n  source:\n    image_masks:\n      images: .\n      {option}\n"
    Path("my.yaml").write_text(f"{source}model: {PIXELWISE}\n")
    assert message in cli("check", "my.yaml", status=2).err
