"""An untrained model of each kind in the working folder, with new files for it."""

import csv
from pathlib import Path

import numpy as np

import cltrain
from cltrain.experiment.config import load_experiment
from tests.boxes import export, scenes
from tests.exports import lively_model
from tests.hub_models import WORDS as HUB_WORDS
from tests.hub_models import write_model
from tests.interop.onnx_import.files import backbone
from tests.photos import TINY, class_folders, photo, scene
from tests.sales import config, reviews, sales, write_table
from tests.series import tables as series

MARKUP = "<img src=x onerror=alert(1)>"
WORDS = "[embedding: 4, global_avg_pool, dense: $outputs]"
MODEL = "model.h5"


def save(source, *overrides, **options):
    lively_model(config(source, *overrides, **options))
    return MODEL


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def new_photos():
    sizes = {"a.jpg": (40, 23), "b é.png": (8, 8), "c.webp": (5, 31)}
    colours = ("red", "green", "blue")
    return [photo(Path("new", name), x, size) for (name, size), x in zip(sizes.items(), colours, strict=True)]


def table():
    """Its dates have the day first, which the new rows alone do not show."""

    def with_dates(rows, date):
        return [row | {"sold": date(*row["sold"].split("-")), "id": f"k{n}"} for n, row in enumerate(rows)]

    write_table("a.csv", with_dates(sales(), lambda year, month, day: f"{day}/{month}/{year}"))
    rows = with_dates(sales(23, seed=1), lambda year, month, day: f"03/{month}/{year}")
    rows[1]["country"], rows[2]["area"], rows[3]["area"], rows[4]["area"] = "Mars", "", 1e6, "wide"
    return save("{table: {path: a.csv, target: price, ignore: id}}"), [write_table("new.csv", rows)]


def text(*overrides, model=WORDS):
    write_table("a.csv", [row | {"label": row["label"].replace("good", MARKUP)} for row in reviews()])
    rows = [
        {"review": " ".join(row["review"].split()[::-1] * (1 + n % 4))} for n, row in enumerate(reviews(9))
    ]
    source = "{text: {path: a.csv, target: label, length: 32}}"
    return save(source, *overrides, model=model), [write_table("new.csv", rows)]


def text_embedder():
    return text("loss=triplet", model="[embedding: 4, global_avg_pool, dense: 6]")


def photos(*overrides, model="[flatten, dense: $outputs]"):
    class_folders(Path("photos"), {MARKUP: "red", "green": "green"})
    return save("{image_folder: photos}", *overrides, model=model), new_photos()


def photo_embedder():
    return photos("loss=triplet", model="[flatten, dense: 5]")


def masks():
    for number in range(12):
        scene(Path(), number)
    model = "[conv2d: {filters: $outputs, kernel_size: 3, padding: same}]"
    scene(Path("new"), "wide", (20, 48))
    return save("{image_masks: {images: images, masks: masks}}", model=model), [Path("new/images/wide.png")]


def listings():
    """A photo, a text and a number, with a price and a class."""
    rows = [
        {"photo": photo(Path(f"photos/{n}.png")), "the text": row["review"], "size": n * 1.5}
        | {"price": n**1.5, "sold": row["label"]}
        for n, row in enumerate(reviews(40))
    ]
    write_table("a.csv", rows)
    model = """
- flatten: {input: photo, name: look}
- embedding: {output_dim: 4, input: the text}
- global_avg_pool
- concat: {with: [look, columns], name: all}
- dense: {units: $outputs, target: price}
- dense: {units: $outputs, input: all, target: sold}"""
    source = "{table: {path: a.csv, target: [price, sold], columns: {photo: image, the text: text}}}"
    new = [row | {"photo": path} for row, path in zip(rows, [*new_photos(), ""], strict=False)]
    return save(source, model=model), [write_table("new.csv", new)]


def arrays():
    np.save("new.npy", np.random.default_rng(0).normal(size=(21, 5)))
    return save("{random: {shape: [5], samples: 30}}"), [Path("new.npy")]


def imported():
    return backbone(Path("m.onnx")), new_photos()


def forecast():
    rows, last = series.sales(65), series.days(60)[-1]
    series.write(rows)
    lively_model(load_experiment(series.configure()))
    return MODEL, [
        write_table("new.csv", [row | {"sales": ""} if row["day"] > last else row for row in rows])
    ]


def hub_text():
    write_model("bert", "bert")
    rows = [{"text": " ".join(HUB_WORDS[5 + n % 3 :][: 1 + 2 * n])} for n in range(6)]
    return "hf:bert", [write_table("new.csv", rows)]


def hub_photos():
    write_model("resnet", "resnet")
    return "hf:resnet", new_photos()


def folds():
    write_table("a.csv", sales(60))
    source = "{table: {path: a.csv, target: price}}"
    Path("a.yaml").write_text(TINY.format(source=source, model="[dense: 4, dense: $outputs]"))
    fitted = cltrain.fit("a.yaml", ["data.validation={folds: 3}", "train.epochs=1"], out="run")
    return fitted.run, [write_table("new.csv", sales(7, seed=1))]


def boxes():
    export(Path("d"), scenes(), "{split}", "{split}/*.xml")
    model = "[conv2d: {filters: 4, kernel_size: 8, strides: 8}, predict_boxes: $outputs]"
    return save("{boxes: {path: d, size: [24, 32]}}", model=model), new_photos()
