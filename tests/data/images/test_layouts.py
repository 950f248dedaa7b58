"""Folders as Kaggle, Roboflow and papers publish them, through `init` and `check`."""

from pathlib import Path

import numpy as np
import pytest

from cltrain.data.sources import ImageFolder, ImageMasks
from cltrain.errors import InputError
from tests.photos import class_folders, photo, save

COUNTS = {"train": 4, "val": 2, "test": 3}
SPLITS = {"train": 4, "validation": 2, "test": 3}


def read(cli, *words):
    cli("init", *(words or ["d"]), "-o", "my.yaml")
    return cli.json("check", "my.yaml")


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def pairs(image, mask):
    """Each image is as bright as its mask is wide, so that a wrong pair shows."""
    for split, count in COUNTS.items() if "{s}" in image else [("", 4)]:
        for n in range(count):
            photo(Path("d", image.format(s=split, n=n)), (50 * n + 50,) * 3, (16, 16))
            save(Path("d", mask.format(s=split, n=n)), np.tile(np.arange(16) <= n, (16, 1)) * np.uint8(255))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{s}/{s}{n}.jpg", "{s}annot/{s}{n}.png"),
        ("{s}/images/{n}.png", "{s}/masks/{n}.png"),
        ("images/{s}/{n}.png", "annotations/{s}/{n}.png"),
        ("{s}_images/{n}.png", "{s}_masks/{n}_mask.gif"),
        ("{s}/a{n}.rf.1.jpg", "{s}/a{n}.rf.1_mask.png"),
        ("img/{n}.png", "gt/{n}.png"),
        ("train/image/{n}.png", "train/label/{n}.png"),
        ("train/{n}.png", "train_masks/{n}_mask.png"),
        ("images/image_{n}_sat.png", "masks/mask_{n}.png"),
        ("JPEGImages/{n}.jpg", "SegmentationClass/{n}.png"),
        ("case{n}/images/a.png", "case{n}/masks/a.png"),
        ("scans/{n}.png", "lungs/{n}.png"),
        ("img_dir/{s}/{n}.png", "ann_dir/{s}/{n}.png"),
        ("imagesTr/c_{n}_0000.png", "labelsTr/c_{n}.png"),
        ("{s}/images/{n}_{s}.tif", "{s}/1st_manual/{n}_manual1.gif"),
        ("leftImg8bit/{s}/ulm/{s}{n}_leftImg8bit.png", "gtFine/{s}/ulm/{s}{n}_gtFine_labelIds.png"),
    ],
)
def test_masks_are_found_and_never_a_class(cli, image, mask):
    pairs(image, mask)
    facts = read(cli)
    assert facts["data"]["classes"] == ["0", "255"] and facts["data"]["target_shape"] == [16, 16]
    assert facts["samples"] == SPLITS if "{s}" in image else sum(facts["samples"].values()) == 4
    for split in ImageMasks(images=Path("d")).load(0)[1].values():
        widths, levels = np.sum(split.targets, (1, 2)) / 16, np.mean(split.inputs, (1, 2, 3)) / 50
        np.testing.assert_allclose(widths, levels, atol=0.2)
    if Path(image).parent != Path(mask).parent:
        with pytest.raises(InputError, match="image_masks"):
            ImageFolder(path=Path("d")).load(0)


def test_roboflows_names_of_mask_values(cli):
    pairs("{s}/{n}.jpg", "{s}/{n}_mask.png")
    write("d/train/_classes.csv", "Pixel Value, Class\n0, background\n255, crack\n")
    assert read(cli)["data"]["classes"] == ["background", "crack"]


@pytest.mark.parametrize(
    ("image", "mask"), [("/{n}.png", "/{n}_mask.png"), ("/images/{n}.png", "/masks/{n}.png")]
)
def test_masks_inside_class_folders_are_not_samples(cli, image, mask):
    for name in ("benign", "malignant"):
        pairs(name + image, name + mask)
    description, splits = ImageFolder(path=Path("d")).load(0)
    assert description.classes == ("benign", "malignant") and len(splits["train"]) == 8


@pytest.mark.parametrize(
    "names", [("mask", "no_mask"), ("valid", "invalid"), ("control", "test"), ("test_tube", "train_station")]
)
def test_classes_may_have_such_names(cli, names):
    class_folders(Path("d"), dict.fromkeys(names, "red"), 2)
    assert read(cli)["data"]["classes"] == sorted(names)


@pytest.mark.parametrize(
    "pattern",
    ["{s}_set/{c}", "seg_{s}/seg_{s}/{c}", "{c}/{s}", "{s}/images/{c}", "images/{s}/{c}"],
)
def test_splits_are_never_classes(cli, pattern):
    for split, count in COUNTS.items():
        for n in range(count):
            photo(Path("d", pattern.format(s=split, c="ab"[n % 2]), f"{n}.png"))
    facts = read(cli)
    assert facts["samples"] == SPLITS and facts["data"]["classes"] == ["a", "b"]


def test_several_masks_for_an_image_are_no_class(cli):
    for kind in ("color", "instanceIds"):
        pairs("photos/a{n}.png", f"gtFine/a{{n}}_{kind}.png")
    assert "expected one mask for each image" in cli("init", "d", status=2).err
    pairs("photos/a{n}.png", "gtFine/a{n}_labelIds.png")
    assert "with gtFine/a0_labelIds.png" in cli("init", "d").out


@pytest.mark.parametrize("splits", [[""], ["train", "test"]])
def test_a_folder_that_holds_the_others_again_is_no_class(cli, splits):
    for split in splits:
        class_folders(Path("d", split), count=5)
        class_folders(Path("d/colours", split), count=5)
    facts = read(cli)
    assert list(facts["classes"]) == ["green", "red"] and sum(facts["samples"].values()) == 10 * len(splits)


def test_folds_are_no_classes(cli):
    for fold in ("fold_0", "fold_1"):
        class_folders(Path("d", fold), count=3)
    assert read(cli)["data"]["classes"] == ["green", "red"]


def test_numbered_classes_may_hold_numbered_folders(cli):
    for name in "012":
        class_folders(Path("d", name), dict.fromkeys("012", "red"), 2)
    assert sum(read(cli)["samples"].values()) == 18


def split_table(*columns, path="images/{s}{n}.png"):
    rows = [
        {
            "file": path.format(s=split, n=n),
            "age": f"{n * 1.7 + count}",
            "Set": split.title(),
            "kind": "ab"[n % 2],
        }
        for split, count in COUNTS.items()
        for n in range(count)
    ]
    for row in rows:
        photo(Path("d", row["file"]))
    write("d/t.csv", "\n".join(map(",".join, [columns, *([row[x] for x in columns] for row in rows)])))


@pytest.mark.parametrize(
    ("columns", "path"),
    [
        ("file age kind", "{s}/{n}.png"),
        ("file age Set kind", "images/{s}{n}.png"),
        ("file Set kind", "images/{s}{n}.png"),
        ("age Set kind", "{n}.png"),
    ],
)
def test_a_table_keeps_its_own_splits(cli, columns, path):
    split_table(*columns.split(), path=path)
    assert read(cli, "d/t.csv", "--target", "kind")["samples"] == SPLITS
    cli("fit", "my.yaml", "train.epochs=1")
    assert cli.json("eval")["samples"] == SPLITS["test"]
    write("d/new.csv", "file,age\n" + path.format(s="test", n=0) + ",3\n")
    assert (
        len(cli.rows("predict", "runs/my-1", "d/new.csv" if "age" in columns else "d/images/test0.png")) == 1
    )


def test_a_column_that_the_config_names_is_no_split(cli):
    split_table("age", "Set", "kind")
    cli.fit("{table: {path: d/t.csv, target: kind, ignore: Set}}", model="[dense: $outputs]")
    assert cli.json("eval", "run", "--split", "train")["samples"] == 7


def test_a_row_without_its_photo_trains_and_gets_a_note(cli):
    split_table("file", "age", "kind", path="{s}/{n}.png")
    write("d/t.csv", Path("d/t.csv").read_text() + "\n,4,a")
    assert read(cli, "d/t.csv", "--target", "kind")["samples"] == SPLITS | {"train": 5}
    cli("fit", "my.yaml", "train.epochs=1")
    assert [row["note"] for row in cli.rows("predict", "runs/my-1", "d/t.csv")][-2:] == ["", "file is empty"]


def test_an_archives_own_folder_is_no_class(cli):
    for split, count in zip(("training", "dev", "evaluation"), COUNTS.values(), strict=True):
        class_folders(Path("d/pets", split), count=count)
    facts = read(cli)
    assert list(facts["classes"]) == ["green", "red"] and facts["samples"] == {
        k: 2 * n for k, n in SPLITS.items()
    }


def test_samples_know_their_files_in_any_layout(cli):
    paths = [photo(Path(f"d/{name}/images/{split}/0.png")) for name in "ab" for split in ("train", "val")]
    assert ImageFolder(path="d").load(0)[1]["train"].origins.paths() == [
        str(x.absolute()) for x in paths[::2]
    ]


def test_unlabelled_test_images_are_no_class(cli):
    class_folders(Path("d/train"), count=2)
    photo(Path("d/test/unknown/0.png"))
    assert read(cli)["data"]["classes"] == ["green", "red"]
    photo(Path("d/train/test/0.png"))
    assert "may be a class, or images to test on" in cli("init", "d/train", status=2).err


@pytest.mark.parametrize("words", [["d"], ["d", "--target", "label"], ["d/train.csv", "--target", "label"]])
@pytest.mark.parametrize("folder", ["{}", "{}_images"])
def test_a_kaggle_competition(cli, words, folder):
    for split, count in (("train", 6), ("test", 3)):
        for n in range(count):
            photo(Path("d", folder.format(split), f"a{n}.png"))
    write("d/train.csv", "id,label\n" + "".join(f"a{n},{'xy'[n % 2]}\n" for n in range(6)))
    write("d/test.csv", "id\na0\na1\na2\n")
    write("d/sample_submission.csv", "id,label\na0,x\na1,x\na2,x\n")
    facts = read(cli, *words)
    assert facts["data"]["classes"] == ["x", "y"] and sum(facts["samples"].values()) == 6
    assert "left out" not in cli.err


def test_roboflows_tables_of_labels(cli):
    for split, count in COUNTS.items():
        rows = [
            f"{photo(Path(f'd/{split}/{split}{n}.jpg')).name}, {n % 2}, 1, {n // 2}\n" for n in range(count)
        ]
        write(f"d/{split}/_classes.csv", "filename, cat, dog, fox\n" + "".join(rows))
    facts = read(cli)
    assert facts["samples"] == SPLITS and facts["data"]["classes"] == ["cat", "dog", "fox"]


@pytest.mark.parametrize(
    ("images", "path", "text", "name"),
    [
        ("{}", "train/_annotations.csv", "filename,class,xmin,ymin,xmax,ymax", "boxes for object detection"),
        (None, "yes/0.wav", "RIFF", "audio"),
    ],
)
def test_other_kinds_of_data_are_named(cli, images, path, text, name):
    for split in COUNTS if images else ():
        photo(Path("d", images.format(split), "0.jpg"))
    write(f"d/{path}", text)
    assert name in cli("init", "d", status=2).err


@pytest.mark.parametrize("rival", ["1st_manual", "gt"])
def test_two_kinds_of_masks_are_a_question_until_one_is_named(cli, rival):
    pairs("{s}/images/{n}_a.png", "{s}/mask/{n}_a_mask.png")
    pairs("{s}/images/{n}_a.png", f"{{s}}/{rival}/{{n}}_manual1.png")
    with pytest.raises(InputError, match="both hold masks") as caught:
        ImageMasks(images="d").load(0)
    assert rival in str(caught.value) and "both hold masks" in cli("init", "d", status=2).err
    assert len(ImageMasks(images="d/train/images", masks=f"d/train/{rival}").load(0)[1]["train"]) == 4
