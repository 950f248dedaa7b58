import re

import numpy as np
import pytest

from cltrain.data.images.decode import Header
from cltrain.data.images.files import plain_name
from cltrain.data.images.loading import usual_size
from cltrain.errors import InputError
from tests.datasets import load_data, only
from tests.photos import class_folders, photo, save


@pytest.fixture
def root(tmp_path, image_cache):
    return tmp_path / "photos"


def load(root, section=None, seed=0, **options):
    source = {"image_folder": {"path": str(root), **options}}
    return load_data({"source": source, "validation": 0.25, **(section or {})}, seed)


def sizes(dataset):
    return {name: len(split) for name, split in dataset.splits.items()}


def test_litter_is_ignored_and_never_a_class(root, caplog):
    class_folders(root)
    for name in (".DS_Store", "red/Thumbs.db", "red/._0.png", "__MACOSX/red/._1.png", "README.txt"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"\0\5\26\7")
    photo(root / ".ipynb_checkpoints/a.png")
    photo(root / "red/.ipynb_checkpoints/a.png")
    (root / "red/loop").symlink_to(root)
    dataset = load(root)
    assert dataset.schema.describe().classes == ("green", "red")
    assert sizes(dataset) == {"train": 12, "validation": 4} and not caplog.text


def test_what_is_left_out_is_named(root, caplog):
    class_folders(root)
    photo(root / "loose.png")
    (root / "blue").mkdir()
    (root / "red/film.mov").touch()
    assert load(root).schema.describe().classes == ("green", "red")
    assert all(name in caplog.text for name in ("loose.png", "blue", "film.mov"))


def test_the_split_is_stratified_and_seeded(root):
    class_folders(root, ("red", "green", "blue"))
    first, again, other = (load(root, seed=seed).splits["validation"] for seed in (0, 0, 1))
    assert np.bincount(only(first.targets)).tolist() == [2, 2, 2]
    assert first.checksum() == again.checksum() != other.checksum()


def test_splits_match_classes_by_name(root, caplog):
    class_folders(root / "Train", ("red", "green", "blue"), 2)
    class_folders(root / "valid", ("red", "blue"), 1)
    class_folders(root / "test", {"red": "red", "reed": "red"}, 1)
    dataset = load(root)
    assert dataset.schema.describe().classes == ("blue", "green", "red", "reed")
    assert [only(split.targets).tolist() for split in dataset.splits.values()][1:] == [[0, 2], [2, 3]]
    assert np.asarray(only(dataset.splits["validation"].inputs)).mean((1, 2)).argmax(-1).tolist() == [2, 0]
    assert "no training sample has the class reed" in caplog.text


def test_train_may_be_a_vehicle(root):
    assert load(class_folders(root, {"car": "red", "train": "blue"})).schema.describe().classes == (
        "car",
        "train",
    )


def test_class_names_stay_as_typed_and_numbers_are_in_order(root):
    class_folders(root, {"010": "red", "9": "red", "2": "red"}, 2)
    assert load(root).schema.describe().classes == ("2", "9", "010")
    assert sorted(set(only(load(root, {"task": "regression"}).splits["train"].targets).ravel())) == [2, 9, 10]


def test_size_and_channels(root):
    for name in ("a/1.png", "a/2.JPG", "b/3.webp", "b/4.tif"):
        photo(root / name, size=(12, 20))
    assert load(root).schema.describe().input_shape == (12, 20, 3)
    photo(root / "b/5.png", size=(300, 40))
    assert load(root).schema.describe().input_shape == (12, 20, 3)
    assert only(load(root, size=[4, 6], channels=1).splits["train"].inputs).shape[1:] == (4, 6, 1)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(64, 256)], (64, 256)),
        ([(100, 1600)], (56, 896)),
        ([(600, 800)], (192, 256)),
        ([(30, 40), (40, 30)], (32, 32)),
    ],
)
def test_the_size_follows_the_proportions(sizes, expected):
    assert usual_size([Header(*size, 3) for size in sizes * 4]) == expected


def test_grey_images_have_one_channel(root):
    for number in range(4):
        save(root / f"{number % 2}/{number}.png", np.full((5, 5), number, np.uint8))
    assert load(root).schema.describe().input_shape == (5, 5, 1)


def test_broken_files_are_all_named_and_skipped_only_on_request(root, caplog):
    class_folders(root / "train")
    class_folders(root / "test", count=2)
    (root / "train/green/0.png").write_bytes(b"")
    (root / "train/green/a.dng").write_bytes(b"raw")
    (root / "test/red/1.png").write_bytes((root / "test/red/1.png").read_bytes()[:-60])
    with pytest.raises(InputError, match=r"(?s)3 of.*skip_broken.*0.png.*empty.*dng.*Convert.*red.1.png"):
        load(root)
    dataset = load(root, {"validation": 0}, skip_broken=True)
    assert only(dataset.splits["train"].targets).tolist() == [0] * 7 + [1] * 8
    assert sizes(dataset)["test"] == 3 and "a.dng" in caplog.text


def test_the_same_image_in_two_splits_is_counted(root, caplog):
    class_folders(root / "train")
    class_folders(root / "val", count=2)
    for number in range(3):
        (root / f"val/red/copy{number}.png").write_bytes((root / f"train/red/{number}.png").read_bytes())
    load(root)
    assert "3 of the 7 validation images are also in the train split" in caplog.text
    assert "remove them: red/copy0.png, red/copy1.png, red/copy2.png." in caplog.text


def test_loose_images_suit_only_an_autoencoder(root):
    class_folders(root, ["red"])
    with pytest.raises(InputError, match="a folder for each of two or more classes"):
        load(root / "red")
    assert sizes(load(root / "red", {"target": "input"})) == {"train": 6, "validation": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing there"),
        ({"target": "age"}, "Name one with 'labels'"),
        ({"imgsz": 8}, "Did you mean 'size'"),
    ],
)
def test_mistakes(root, options, message):
    with pytest.raises(InputError, match=message):
        load(root, **options)


def labelled(root, text, section=None, **options):
    for number in range(4):
        save(root / f"all/{number}.png", np.full((4, 4), number, np.uint8))
    (root / "labels.csv").write_text(text)
    return load(root, {"validation": 0, **(section or {})}, labels=str(root / "labels.csv"), **options)


TABLE = """\
id,file,kind,weight,big,round,tags,stars
3,C:\\data\\all\\3.png,no,3.5,1,0,a;b,1
9,gone.png,maybe,9.5,1,1,c,5
2,1.PNG,yes,1.5,0,1,a,2
1,./all/0,no,0.5,0,0,b,1
"""


@pytest.mark.parametrize(
    ("target", "task", "names", "expected"),
    [
        ("kind", None, ("no", "yes"), [0, 1, 0]),
        ("weight", None, ("weight",), [[3.5], [1.5], [0.5]]),
        ("stars", "regression", ("stars",), [[1], [2], [1]]),
        (["big", "round"], None, ("big", "round"), [[1, 0], [0, 1], [0, 0]]),
        (["big", "round"], "regression", ("big", "round"), [[1, 0], [0, 1], [0, 0]]),
        ("tags", None, ("a", "b"), [[1, 1], [1, 0], [0, 1]]),
    ],
)
def test_labels_from_a_table(root, caplog, target, task, names, expected):
    dataset = labelled(root, TABLE, {"task": task}, column="file", target=target)
    train = dataset.splits["train"]
    assert (dataset.schema.describe().columns or dataset.schema.describe().classes) == names
    assert (
        np.asarray(only(train.inputs))[:, 0, 0, 0].tolist() == [3, 1, 0]
        and only(train.targets).tolist() == expected
    )
    assert "'gone.png' on line 3" in caplog.text and re.search(r"have no row.*2\.png", caplog.text)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("file,kind\n0.png,a\n1.png,b\n0.png,b\n", {}, "labels.csv:4: '0.png' is also on line 2"),
        ("file,kind\nx.png,a\ny.png,b\n", {"column": "file"}, "such as 0.png, found 'x.png'"),
        (TABLE, {"column": "file"}, "name the column to predict"),
        (TABLE, {"column": "file", "target": "knid"}, "Did you mean 'kind'"),
        ("file,kind\n0.png,a\n1.png,a\n", {}, "nothing to learn"),
    ],
)
def test_a_faulty_table(root, text, options, message):
    with pytest.raises(InputError, match=message):
        labelled(root, text, **options)


def test_a_name_that_two_files_have_is_not_guessed(root):
    photo(root / "more/0.png")
    with pytest.raises(InputError, match=r"any of all/0\.png, more/0\.png"):
        labelled(root, "file,kind\n0.png,a\n1.png,b\n")


def test_an_ascii_locale_keeps_the_accents_of_names():
    assert plain_name("é".encode().decode("ascii", "surrogateescape")) == "é"
