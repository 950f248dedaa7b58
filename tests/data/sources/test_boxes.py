"""The source `boxes`, on the folders that labelling tools write."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cltrain.data.sources import Boxes
from cltrain.errors import InputError
from tests.boxes import NAMES, Scene, coco_content, export, scenes, voc_text, write
from tests.photos import save

PARTS = scenes()
ROBOFLOW = (
    "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\nnames: ['red', 'blue']\n"
)
ULTRALYTICS = "path: /gone\ntrain: images/train\nval: images/valid\ntest: [images/test]\nnames: [red, blue]\n"
CVAT = "names: {0: red, 1: blue}\npath: .\nTrain: Train.txt\nValidation: Validation.txt\nTest: Test.txt\n"
LAYOUTS = {
    "voc": (("JPEGImages", "Annotations/*.xml", "ImageSets/Main/{split}.txt"), {}, ""),
    "voc, unpacked": (("a/JPEGImages", "a/Annotations/*.xml", "a/ImageSets/Main/{Split}.txt"), {}, ""),
    "roboflow voc": (("{split}", "{split}/*.xml"), {"README.roboflow.txt": "2 classes"}, ""),
    "roboflow yolo": (
        ("{split}/images", "{split}/labels/*.txt"),
        {"data.yaml": ROBOFLOW.replace("\n", "\r")},
        "",
    ),
    "ultralytics": (("images/{split}", "labels/{split}/*.txt"), {"set.yaml": ULTRALYTICS}, "set.yaml"),
    "cvat ultralytics": (
        ("images/{Split}", "labels/{Split}/*.txt", "{Split}.txt", "data/images/{Split}/{stem}.png"),
        {"data.yaml": CVAT},
        "",
    ),
    "cvat darknet": (
        ("obj_{split}_data", "obj_{split}_data/*.txt", "{split}.txt", "data/obj_{split}_data/{stem}.png"),
        {"obj.names": "red\r\nblue\r\n", "obj.data": "classes = 2"},
        "",
    ),
    "roboflow coco": (("{split}", "{split}/_annotations.coco.json"), {}, ""),
    "roboflow coco, by file": (
        ("{split}", "{split}/_annotations.coco.json"),
        {},
        "train/_annotations.coco.json",
    ),
    "cvat coco": (
        ("images/{Split}", "annotations/instances_{Split}.json"),
        {},
        "annotations/instances_Train.json",
    ),
    "coco": (
        ("{split}2017", "annotations/instances_{split}2017.json"),
        {"annotations/captions_train2017.json": '{"images": [{"file_name": "a"}]}'},
        "",
    ),
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(cli):
    pass


def load(path="d", **options):
    return Boxes(path=Path(path), size=(24, 32), **options).load(0)


def found(description, split):
    """By stem: each box's name, its corners in a photo of 32 by 24 pixels, and its state."""
    return {
        Path(name).stem: [
            (
                description.classes[int(label)],
                *np.round(np.multiply(corners, [32, 24, 32, 24]), 3).tolist(),
                state,
            )
            for *corners, state, label in rows.tolist()
            if state
        ]
        for name, rows in zip(split.origins.names(), split.targets, strict=True)
    }


def only(path="d"):
    description, splits = load(path)
    return found(description, splits["train"])


def expected(part):
    return {each.stem: [(*box, 1) for box in each.boxes] for each in part}


def one(boxes, label="a.xml", text=None, **options):
    each = Scene("a", PARTS["train"][0].pixels, boxes)
    save(Path("d/a.png"), each.pixels)
    write(f"d/{label}", text or voc_text(each, **options))
    return each


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_export_gives_the_same_data(cli, layout):
    places, others, given = LAYOUTS[layout]
    path = export("d", PARTS, *places) / given
    for name, text in others.items():
        write(f"d/{name}", text)
    description, splits = load(path)
    assert description.classes == ("blue", "red")
    assert {name: found(description, x) for name, x in splits.items()} == {
        k: expected(x) for k, x in PARTS.items()
    }
    np.testing.assert_array_equal(splits["test"].inputs[:], [each.pixels for each in PARTS["test"]])
    assert "6 train, 3 validation, 2 test" in cli("init", path, "-o", "new.yaml").out
    assert not cli.err and "task: detection" in Path("new.yaml").read_text()


def test_label_studios_exports_have_no_splits():
    part = {"train": PARTS["train"]}
    export("voc", part, "images", "Annotations/*.xml")
    write(export("yolo", part, "images", "labels/*.txt") / "classes.txt", "\n".join(NAMES))
    content = coco_content(PARTS["train"], "..\\..\\media\\upload\\3/")
    write(export("coco", part, "images", "none") / "result.json", json.dumps(content))
    for path in ("voc", "yolo", "coco", "coco/result.json"):
        assert only(path) == expected(PARTS["train"])


@pytest.mark.parametrize("labels", ["{split}/labels/*.xml", "{split}/labels/*.txt", "{split}.json"])
def test_the_splits_may_use_the_same_names(labels):
    parts = {k: [x._replace(stem=str(n)) for n, x in enumerate(part)] for k, part in PARTS.items()}
    write(export("d", parts, "{split}/images", labels) / "classes.txt", "\n".join(NAMES))
    description, splits = load()
    assert {name: found(description, x) for name, x in splits.items()} == {
        k: expected(x) for k, x in parts.items()
    }
    np.testing.assert_array_equal(splits["test"].inputs[:], [each.pixels for each in PARTS["test"]])


def test_a_missing_photo_is_not_taken_from_another_split(caplog):
    parts = {k: [x._replace(stem=str(n)) for n, x in enumerate(PARTS[k])] for k in ("train", "validation")}
    export("d", parts, "{split}", "{split}.json")
    Path("d/valid/1.png").unlink()
    description, splits = load()
    assert found(description, splits["train"]) == expected(parts["train"])
    assert [*found(description, splits["validation"])] == ["0", "2"] and "cannot be found (1," in caplog.text


def test_no_photo_is_in_two_splits():
    export("d", PARTS, "JPEGImages", "Annotations/*.xml", "ImageSets/Main/{split}.txt")
    Path("d/ImageSets/Main/train.txt").unlink()
    write("d/ImageSets/Main/trainval.txt", "\n".join(x.stem for x in PARTS["train"] + PARTS["validation"]))
    write("d/ImageSets/Main/red_train.txt", "tr.0 -1")
    assert [*map(len, load()[1].values())] == [6, 3, 2]
    export("y", {"train": PARTS["train"]}, "images", "labels/*.txt")
    write("y/data.yaml", "train: images\nval: images\ntest: ../test/images\nnames: [no, 007]")
    description, splits = load("y")
    assert (description.classes, [*splits]) == (("007", "no"), ["train"])


def test_boxes_are_cut_to_their_photo_and_empty_ones_are_counted(caplog):
    one(
        [
            ("a", -4, 2, 40, 30),
            ("a", 9, 8, 3, 2),
            ("a", 5, 5, 5, 9),
            ("a", 33, 1, 50, 9),
            ("a", "1,5", 1, 2, 2),
        ]
    )
    assert only() == {"a": [("a", 0, 2, 32, 24, 1), ("a", 3, 2, 9, 8, 1), ("a", 1.5, 1, 2, 2, 1)]}
    assert "empty or outside their photos (2, left out)" in caplog.text


def test_difficult_objects_and_crowds_are_ignored():
    each = PARTS["train"][0]
    write(
        export("v", {"train": [each]}, "", "*.xml") / "tr.0.xml",
        voc_text(each, "<difficult>0</difficult>").replace(">0</diff", ">1</diff", 1),
    )
    (content := coco_content([each]))["annotations"][0]["iscrowd"] = 1
    write(export("c", {"train": [each]}, "", "none") / "a.json", json.dumps(content))
    assert only("v") == only("c") == {"tr.0": [(*each.boxes[0], -1), (*each.boxes[1], 1)]}


def test_a_photo_keeps_all_its_boxes_and_is_told_of_the_metrics_limit():
    boxes = [("a", x, y, x + 1, y + 1) for x in range(32) for y in range(24)]
    one(boxes)
    assert only() == {"a": [(*box, 1) for box in boxes]}
    [warning] = Boxes(path=Path("d")).audit(*load())
    assert "768 objects" in warning and "map: 1536" in warning


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("is_upright", [True, False])
def test_boxes_follow_the_exif_orientation(orientation, is_upright):
    """Some tools show a photo upright, and others as it is stored."""
    upright = np.zeros((24, 32, 3), np.uint8)
    upright[2:9, 4:14] = 255
    stored = {
        5: upright.swapaxes(0, 1),
        6: np.rot90(upright),
        7: upright[::-1, ::-1].swapaxes(0, 1),
        8: np.rot90(upright, -1),
    }[orientation]
    (exif := Image.Exif())[274] = orientation
    save(Path("d/a.png"), np.ascontiguousarray(stored), exif=exif)
    rows, columns = np.nonzero((shown := upright if is_upright else stored)[..., 0])
    write(
        "d/a.xml",
        voc_text(Scene("a", shown, [("a", columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)])),
    )
    assert only() == {"a": [("a", 4, 2, 14, 9, 1)]}
    np.testing.assert_array_equal(load()[1]["train"].inputs[0], upright)


@pytest.mark.parametrize(
    ("size", "box"), [((64, 48), (8, 4, 60, 18)), ((0, 0), (4, 2, 30, 9)), ((24, 32), (4, 2, 30, 9))]
)
def test_the_stated_size_may_be_of_the_original_or_missing_or_swapped(size, box):
    one([("a", *box)], size=size)
    assert only() == {"a": [("a", 4, 2, 30, 9, 1)]}


def test_what_cannot_be_paired_is_named(caplog):
    export("d", {"train": PARTS["train"]}, "images", "labels/*.xml")
    Path("d/images/tr.0.png").unlink()
    Path("d/labels/tr.1.xml").unlink()
    write("d/labels/tr.2.xml", voc_text(PARTS["train"][2], size=(90, 30)))
    assert [*only()] == ["tr.3", "tr.4", "tr.5"]
    assert all(name in caplog.text for name in ("tr.0.xml", "tr.1.png", "tr.2.png"))


def test_yolo_takes_polygons_scores_and_photos_without_a_file(caplog):
    one([], "a.txt", "\ufeff0 0.25 0.25 0.5 0.25 0.5 0.75\r\n\r\n1.0\t0,5 0,5 0,5 0,5 0.9\r\n")
    save(Path("d/b.png"), PARTS["train"][1].pixels)
    write("d/c.txt", "0 0.5 0.5 0.5 0.5")
    assert only() == {"a": [("0", 8, 6, 16, 18, 1), ("1", 8, 6, 24, 18, 1)], "b": []}
    assert "(1, taken to show no object)" in caplog.text and "b.png" in caplog.text and "c.txt" in caplog.text


@pytest.mark.parametrize(
    ("label", "text", "message"),
    [
        ("a.txt", "0 .5 .5 .5 .5\n2 .5 .5 .5 .5", "a.txt:2: expected a class from 0 to 1, found 2"),
        ("a.txt", "0 .5 .5 .5 .5\n0 16 12 8 8", "a.txt:2: expected shares"),
        ("a.txt", "0 .5 .5 .5 .5\n0 .5 .5", "found 3 values"),
        ("a.txt", "0 .5 .5 .5 .5\n0 .5 nan .5 .5", "found 'nan'"),
        ("a.xml", "<annotation><bndbox>", "a.xml: expected XML"),
        (
            "a.xml",
            "<annotation><object><name>a</name><bndbox/></object></annotation>",
            "<xmin>, found nothing",
        ),
        ("a.json", '{"images": [{"file_name": "a.png"}]}', "no 'categories'"),
        ("a.json", '{"images": [{"file_name": ', "expected JSON"),
        ("a.json", '{"images": [{"file_name": "b.png", "id": 1}], "categories": []}', "none of its photos"),
        ("a.json", '{"images": [{"file_name": "a.png", "id": 1}], "categories": []}', "have no box"),
        ("data.yaml", "names: [a]\ntrain: gone", "'train: gone', but nothing is there"),
        ("notes.md", "nothing", "found no boxes in those formats"),
    ],
)
def test_a_fault_is_named(label, text, message):
    one([], label, text)
    write("d/classes.txt", "a\nb")
    write("d/b.txt", "0 .5 .5 .5 .5" * (label == "data.yaml"))
    with pytest.raises(InputError, match=message):
        load()


def test_a_broken_photo_is_named_or_skipped():
    export("d", {"train": PARTS["train"]}, "images", "labels/*.xml")
    write("d/images/tr.1.png", "broken")
    with pytest.raises(InputError, match=r"tr\.1\.png"):
        load()
    description, splits = load(skip_broken=True)
    assert found(description, splits["train"]) == expected(PARTS["train"][:1] + PARTS["train"][2:])


def test_classes_come_before_boxes_unless_detection_is_asked_for(cli):
    export("d", {"train": PARTS["train"]}, "cats", "cats/*.xml")
    export("d", {"test": PARTS["test"]}, "dogs", "dogs/*.xml")
    assert "Classes: 2" in cli("init", "d", "-o", "a.yaml").out
    assert "Pascal VOC format: 8 train" in cli("init", "d", "--task", "detection", "-o", "b.yaml").out
    assert cli.json("check", "b.yaml")["data"]["classes"] == ["blue", "red"]


def sideways(path):
    """A photo of 32 by 24 pixels that is stored on its side."""
    (exif := Image.Exif())[274] = 6
    save(Path(path), np.zeros((32, 24, 3), np.uint8), exif=exif)


@pytest.mark.parametrize("sign", ["its name", "another photo"])
def test_label_studio_gives_the_stored_size_and_upright_boxes(sign):
    boxes = {"a": [("red", 4, 2, 14, 9)], "b": [("red", 4, 2, 14 if sign == "its name" else 31, 9)]}
    content = coco_content([Scene(stem, np.zeros((32, 24)), each) for stem, each in boxes.items()])
    about = {"info": {"contributor": "Label Studio"}} if sign == "its name" else {}
    write("d/result.json", json.dumps(content | about))
    for stem in boxes:
        sideways(f"d/images/{stem}.png")
    assert only() == {stem: [(*box, 1)] for stem, [box] in boxes.items()}


def test_label_studios_notes_number_the_classes():
    one([], "labels/a.txt", "1 .5 .5 .5 .5")
    write("d/classes.txt", "red\nblue\n")
    write("d/notes.json", json.dumps({"categories": [{"id": "1", "name": "red"}, {"id": 0, "name": "blue"}]}))
    assert only() == {"a": [("red", 8, 6, 24, 18, 1)]}


@pytest.mark.parametrize("labels", ["Annotations/*.xml", "labels/*.txt", "result.json"])
def test_label_studios_labels_find_the_original_photos(labels):
    part = [x._replace(stem=f"my {x.stem}") for x in PARTS["train"]]
    coded = [
        x._replace(stem=f"0a1b2c3{n}{('-', '__')[n % 2]}my%20{x.stem}") for n, x in enumerate(PARTS["train"])
    ]
    write(export("d", {"train": coded}, "../gone", labels) / "classes.txt", "\n".join(NAMES))
    with pytest.raises(InputError, match="Export the labels with their images"):
        load()
    export("d", {"train": part}, "images", "none")
    assert only() == expected(part)


@pytest.mark.parametrize("points", ["0.1 0.1 2", "0.1 0.1 2 0 0 0", "0.9 0.9 1.000000 0.1 0.1 2.000000"])
def test_keypoints_are_no_polygon(points):
    one([], "a.txt", f"0 0.5 0.5 0.5 0.5 {points}")
    assert only() == {"a": [("0", 8, 6, 24, 18, 1)]}


def test_cvats_rotated_boxes_give_the_box_around_them():
    attribute = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    each = one([("red", 6, 10, 22, 14)], extra=attribute)
    (content := coco_content([each]))["annotations"][0]["attributes"] = {"occluded": False, "rotation": 270.0}
    write(
        export("c", {"train": [each]}, "images", "none") / "annotations/instances_default.json",
        json.dumps(content),
    )
    assert only() == only("c") == {"a": [("red", 12, 4, 16, 20, 1)]}


def test_cvats_default_subset_trains():
    export("d", {"train": PARTS["train"]}, "images/default", "labels/default/*.txt", "default.txt")
    export("d", {"validation": PARTS["validation"]}, "images/{Split}", "labels/{Split}/*.txt", "{Split}.txt")
    write(
        "d/data.yaml", "Validation: Validation.txt\ndefault: default.txt\nnames: {0: red, 1: blue}\npath: ."
    )
    assert {name: len(x) for name, x in load()[1].items()} == {"train": 6, "validation": 3}


def test_the_folders_of_an_upload_to_cvat_are_no_classes(cli):
    export("d", {"train": PARTS["train"]}, "JPEGImages/gate", "Annotations/gate/*.xml")
    export("d", {"train": PARTS["test"]}, "JPEGImages/yard", "Annotations/yard/*.xml")
    write("d/labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\n")
    write("d/ImageSets/Main/default.txt", "gate/tr.0\n")
    assert "Pascal VOC format: 8 train" in cli("init", "d").out


def test_roboflows_voc_counts_from_one():
    each = one([("a", 1, 3, 33, 9)])
    write(
        "d/a.xml",
        voc_text(each).replace("<size>", "<source><database>roboflow.com</database></source><size>"),
    )
    assert only() == {"a": [("a", 0, 2, 32, 8, 1)]}


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.xml", '<annotations><image><box label="a"/>'), ("a.json", '[{"type": "rectanglelabels"}]')],
)
def test_init_says_what_to_export_instead_of_a_tools_own_format(cli, name, text):
    one([], name, text)
    for path in ("d", f"d/{name}"):
        assert "Export the labels as one of them" in cli("init", path, status=2).err
