from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest

from cltrain.interop.huggingface import hub
from cltrain.scaffold import fine_tuning, pretrained
from cltrain.scaffold.networks import MANY
from cltrain.tasks.classification import Classification
from tests.hub_models import write_model
from tests.photos import class_folders, photo, save, scene
from tests.sales import sales

RANDOM = np.random.default_rng(0)


def test_without_data_and_never_over_a_file(cli):
    cli("init")
    assert cli.json("check", "config.yaml")["samples"]["train"] == 5400
    assert "already exists" in cli("init", status=2).err


@pytest.mark.parametrize("name", ["photos", "my: photos #1", "010", "[é]"])
def test_the_path_is_relative_to_the_config_whatever_its_name(cli, name):
    class_folders(Path(name), count=2)
    Path("configs").mkdir()
    cli("init", name, "-o", "configs/my.yaml")
    cli("init", name, "-o", "my.yaml")
    for config in ("configs/my.yaml", "my.yaml"):
        assert cli.json("check", config)["data"]["classes"] == ["green", "red"]


def test_broken_and_loose_images_are_named_before_any_training(cli):
    class_folders(Path("photos"), count=2)
    photo(Path("photos/loose.png"))
    Path("photos/red/cut.png").write_bytes(Path("photos/red/0.png").read_bytes()[:-40])
    cli("init", "photos")
    assert "cut.png" in cli.out and "Images: 5 train" in cli.out and "loose.png" in cli.err
    cli("check", "photos.yaml", status=2)
    Path("photos.yaml").write_text(Path("photos.yaml").read_text().replace("# skip_broken", "skip_broken"))
    assert sum(cli.json("check", "photos.yaml")["samples"].values()) == 4


def test_a_workbooks_sheet_and_header_are_warned_of_once(cli):
    rows, book = sales(30), openpyxl.Workbook()
    for row in (["Sales of 2024"], [], list(rows[0]), *(list(row.values()) for row in rows)):
        book.active.append(row)
    book.create_sheet("Notes").append(["draft"])
    book.save("sales.xlsx")
    cli("init", "sales.xlsx", "--target", "price")
    assert "'Notes'" in cli.err and "line 3" in cli.err
    assert sum(cli.json("check", "sales.yaml")["samples"].values()) == 30
    assert "'Notes'" not in cli.err and "line 3" not in cli.err


def test_first_slips_are_answered_with_a_command(cli):
    assert "cltrain examples configs/cnn" in cli("fit", "configs/cnn.yaml", status=2).err
    assert "cltrain predict runs/my-1 new/" in cli("predict", "new.csv", status=2).err


def test_three_commands(cli):
    class_folders(Path("photos"), count=10)
    cli("init", "photos", "-o", "my.yaml")
    assert len(Path("my.yaml").read_text().splitlines()) < 45
    cli("fit", "my.yaml", "train.epochs=25")
    class_folders(Path("new"), count=1)
    assert [row["prediction"] for row in cli.rows("predict", "runs/my-1", "new")] == ["green", "red"]


@pytest.mark.parametrize(("size", "expected"), [((300, 400), [56, 72]), ((5, 9), [5, 9]), ((1, 1), [1, 1])])
def test_the_network_suits_any_size(cli, size, expected):
    for number in range(4):
        photo(Path(f"photos/{number % 2}/{number}.jpg"), size=size)
    cli("init", "photos")
    assert cli.json("check", "photos.yaml")["data"]["input_shape"] == [*expected, 3]


def few_photos(size, grey=False):
    for number in range(6):
        pixels = RANDOM.integers(0, 255, size if grey else (*size, 3), np.uint8)
        save(Path(f"photos/{number % 2}/{number}.png"), pixels)


@pytest.fixture
def online(monkeypatch):
    """The Hub answers, and the device is a CPU of two cores."""
    monkeypatch.setattr(hub, "can_fetch", lambda name: True)
    monkeypatch.setattr(hub.Repository, "has_weights", False)
    monkeypatch.setattr(pretrained, "list_devices", lambda: [SimpleNamespace(kind="cpu")])
    monkeypatch.setattr(pretrained, "thread_count", lambda: 2)


def with_stand_in(config, name, kind):
    write_model(kind, kind)
    text = Path(config).read_text()
    assert name in text
    Path(config).write_text(text.replace(name, kind))


@pytest.mark.parametrize(
    ("size", "grey", "expected"),
    [
        ((300, 400), False, [196, 252, 3]),
        ((32, 32), False, [224, 224, 3]),
        ((150, 140), True, [224, 224, 1]),
        ((48, 48), True, None),
        ((16, 16), False, None),
    ],
)
def test_few_photos_are_fine_tuned(cli, online, size, grey, expected):
    few_photos(size, grey)
    assert ("downloads once (88 MB)" in cli("init", "photos").out) == bool(expected)
    if expected:
        with_stand_in("photos.yaml", "facebook/dinov2-small", "dinov2")
    assert cli.json("check", "photos.yaml")["data"]["input_shape"] == (expected or [*size, 1 if grey else 3])


def test_photo_regression_is_fine_tuned(cli, online):
    rows = [f"{photo(Path(f'photos/{n}.png'), size=(32, 32)).name},{n}.5\n" for n in range(6)]
    Path("photos/ages.csv").write_text("file,age\n" + "".join(rows))
    cli("init", "photos")
    assert "flip" not in Path("photos.yaml").read_text()
    with_stand_in("photos.yaml", "timm/resnet18.a1_in1k", "resnet")
    assert cli.json("check", "photos.yaml")["layers"][-2]["shape"] == [16 + 8 * 8 * 32]


def test_masks_get_a_pretrained_encoder(cli, online):
    for number in range(4):
        scene(Path("roads"), number, (64, 70), (number % 2, 255))
    assert "Training takes about" in cli("init", "roads").out
    with_stand_in("roads.yaml", "timm/resnet18.a1_in1k", "resnet")
    assert cli.json("check", "roads.yaml")["data"]["input_shape"] == [64, 70, 3]


@pytest.mark.parametrize(
    ("samples", "side", "kind", "expected"),
    [
        (300, 500, "cpu", "dinov2-small\n      trainable: false"),
        (3000, 500, "gpu", "dinov2-small\n      trainable: {from_epoch"),
        (100_000, 500, "cpu", "resnet18.a1_in1k\n      trainable: false"),
        (10**7, 500, "cpu", "too long on this device"),
        (MANY, 32, "gpu", "None"),
    ],
)
def test_the_choice_follows_the_photos_and_the_device(online, monkeypatch, samples, side, kind, expected):
    monkeypatch.setattr(pretrained, "list_devices", lambda: [SimpleNamespace(kind=kind)])
    monkeypatch.setattr(fine_tuning, "usual_channels", lambda headers: 3)
    monkeypatch.setattr(fine_tuning, "usual_size", lambda headers, size=side, *least: (size, size))
    found = fine_tuning.for_labels([], samples, Classification())
    assert expected in getattr(found, "config", str(found))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("why has the card number {} not come yet", "all-MiniLM-L6-v2"),
        ("warum ist die Karte Nummer {} noch nicht da", "paraphrase-multilingual-MiniLM-L12-v2"),
        ("为什么我的第{}张卡到现在还没有寄到我家里", "paraphrase-multilingual-MiniLM-L12-v2"),
    ],
)
def test_texts_get_a_model_for_their_language(cli, online, text, name):
    rows = "".join(f"{text.format(n)},{'ab'[n % 2]}\n" for n in range(120))
    Path("asks.csv").write_text(f"question,label\n{rows}", encoding="utf-8")
    assert name in cli("init", "asks.csv").out
    with_stand_in("asks.yaml", f"sentence-transformers/{name}", "bert")
    assert "warning" not in cli("check", "asks.yaml").err


def test_without_the_weights_the_config_still_trains(cli):
    few_photos((32, 32))
    assert "cannot be downloaded" in cli("init", "photos").out
    assert cli.json("fit", "photos.yaml", "train.max_steps=1")["steps"] == 1


def test_masks(cli):
    for number in range(4):
        scene(Path("roads"), number, (20, 30), (number % 2, 255))
    cli("init", "roads")
    about = cli.json("check", "roads.yaml")["data"]
    assert (about["input_shape"], about["ignored"]) == ([16, 24, 3], "255")
    assert cli.json("fit", "roads.yaml", "train.max_steps=1")["steps"] == 1


@pytest.mark.parametrize("data", ["shop", "shop/list.csv"])
@pytest.mark.parametrize(
    ("targets", "task"),
    [(["kind"], "classification"), (["price"], "regression"), (["a", "b"], "multi_label")],
)
def test_images_with_a_table(cli, data, targets, task):
    rows = [f"{photo(Path(f'shop/img/{n}.png')).name},k{n % 2},{n}.5,{n % 2},{n // 3}\n" for n in range(6)]
    Path("shop/list.csv").write_text("file,kind,price,a,b\n" + "".join(rows))
    assert "--target" in cli("init", data, status=2).err
    cli("init", data, "-o", "my.yaml", *(word for name in targets for word in ("--target", name)))
    assert cli.json("check", "my.yaml")["data"]["task"] == task


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (RANDOM.random((12, 5)), RANDOM.random(12)),
        (RANDOM.random((12, 5)), RANDOM.random((12, 3, 2))),
        (RANDOM.random((12, 40, 2)), np.arange(12) % 2),
        (RANDOM.random((12, 6, 2)), RANDOM.integers(0, 3, (12, 6))),
        (RANDOM.integers(0, 255, (12, 8, 8), np.uint8), np.arange(12) % 3),
        (RANDOM.random((12, 10, 12, 2)), RANDOM.integers(0, 3, (12, 10, 12))),
    ],
    ids=["features", "grid", "series", "steps", "grey", "masks"],
)
def test_arrays(cli, x, y):
    np.savez("mine.npz", x=x, y=y)
    cli("init", "mine.npz")
    assert cli.json("fit", "mine.yaml", "train.max_steps=1")["steps"] == 1
    assert cli.json("eval", "--data", "mine.npz")["samples"] == 12


def test_data_that_cannot_train_gets_advice_and_no_config(cli):
    class_folders(Path("zip/photos"), count=1)
    assert "Classes: 2" in cli("init", "zip", "-o", "zip/inner.yaml").out
    assert "only loose images" in cli("init", "zip/photos/red", status=2).err
    assert "no table" in cli("init", "zip/photos", "--target", "age", status=2).err
    assert "nothing there" in cli("init", "absent", status=2).err
    assert not list(Path().glob("*.yaml"))
