"""A tiny run of each kind that the report tells apart, with names that look like markup."""

import csv
from html.parser import HTMLParser
from pathlib import Path

import numpy as np

import cltrain
from tests.photos import COLOURS, class_folders, photo, scene

MARKUP = "<img src=x onerror=alert(1)>"
DENSE, POOLED = "[dense: $outputs]", "[global_avg_pool, dense: $outputs]"
PIXELWISE = "[conv2d: {filters: $outputs, kernel_size: 1}]"


def train(source, model, *overrides, out="run"):
    Path("a.yaml").write_text(
        f"device: numpy\ndata: {{source: {source}, batch_size: 16, validation: 0.25}}\nmodel: {model}\n"
        "optimizer: {adamw: {lr: 0.1}}\ntrain: {epochs: 3}\n"
    )
    return cltrain.fit("a.yaml", overrides, out=out).run


def arrays(model, *overrides, out="run", **contents):
    np.savez("d.npz", **contents)
    return train("{arrays: d.npz}", model, *overrides, out=out)


def write_table(rows):
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def photos():
    """One green photo of the validation split is filed as red."""
    for split in ("train", "val"):
        class_folders(Path("photos", split), {MARKUP: "red", "green": "green"}, count=16)
    photo(Path("photos/val", MARKUP, "<b>stray.png"), COLOURS["green"])
    return train("{image_folder: photos}", POOLED, "data.augment=[random_erasing: {p: 1}]")


def masks():
    for number in range(24):
        scene(Path("scenes"), f"{MARKUP}{number}")
    return train("{image_masks: {images: scenes/images, masks: scenes/masks}}", PIXELWISE)


def prices():
    """Each note tells its row's price."""
    values = np.random.default_rng(0).normal(size=(80, 2)).round(3)
    rows = [[size, f"<i>{price}", price] for size, price in zip(values[:, 0], values @ [9, 1], strict=True)]
    write_table([["size", MARKUP, "price"], *rows])
    return train("{table: {path: t.csv, target: price}}", DENSE)


def texts(*overrides, model="[embedding: 4, global_avg_pool, dense: $outputs]"):
    write_table([["text", "y"], *([f"{MARKUP} Says {n}: " + "w" * 300, "ab"[n % 2]] for n in range(60))])
    return train("{text: {path: t.csv, target: y}}", model, *overrides)


def listings():
    """A photo, a text and a number, with a price and a class of which some are missing."""
    generator, rows = np.random.default_rng(0), [["photo", "the text", "size", "price", "sold"]]
    for n in range(80):
        photo(Path(f"photos/{n}.png"), COLOURS["red" if n % 2 else "green"])
        size, price = generator.normal(size=2).round(3)
        sold = generator.choice(["no", "yes", ""])
        rows.append([f"photos/{n}.png", f"{MARKUP} says {n}", size, price if n % 7 or not sold else "", sold])
    write_table(rows)
    columns = "{photo: {image: {size: 8}}, the text: text}"
    model = """
- global_avg_pool: {input: photo, name: look}
- embedding: {output_dim: 4, input: the text}
- global_avg_pool
- concat: {with: [look, columns], name: all}
- dense: {units: $outputs, target: price}
- dense: {units: $outputs, input: all, target: sold}"""
    source = f"{{table: {{path: t.csv, target: [price, sold], columns: {columns}}}}}"
    return train(source, model, "data.augment=[random_flip]")


def labels():
    x = np.random.default_rng(0).normal(size=(120, 4))
    return arrays(DENSE, x=x, y=(x[:, :3] + x[:, 3:] ** 3 > [0, 1, -1]).astype(int))


def embedder():
    class_folders(Path("photos"), {MARKUP: "red", "also red": "red", "green": "green"}, count=16)
    return train("{image_folder: photos}", "[flatten, dense: 4]", "loss=triplet")


def autoencoder():
    class_folders(Path("photos"), count=16)
    return train("{image_folder: photos}", PIXELWISE, "data.target=input")


def many_classes():
    return train("{random: {shape: [4], classes: 1000, samples: 4000}}", DENSE, "data.batch_size=500")


KINDS = (photos, masks, prices, texts, listings, labels, embedder, autoencoder, many_classes)


class Page(HTMLParser):
    """The text, table rows and elements of a report, by section."""

    def __init__(self, path):
        super().__init__()
        self.texts, self.rows, self.elements, self._section = {}, {}, [], "top"
        self._in_cell, self.pieces = False, ""
        path = Path(path)
        self.feed((path / "report.html" if path.is_dir() else path).read_text("utf-8"))
        self.text = "".join(self.texts.values())

    def handle_starttag(self, name, attributes):
        attributes = dict(attributes)
        self._section = attributes["id"] if name == "section" else self._section
        self.elements.append((self._section, name, attributes))
        if name == "tr":
            self.rows.setdefault(self._section, []).append([])
        elif name in ("td", "th"):
            self.rows[self._section][-1].append("")
            self._in_cell = True

    def handle_endtag(self, name):
        self._in_cell &= name not in ("td", "th")

    def handle_data(self, text):
        if "\n" in text and text.isspace():  # The templates' own layout.
            return
        if self.lasttag != "style":
            self.texts[self._section] = self.texts.get(self._section, "") + text
            self.pieces += f"|{text}"
        if self._in_cell:
            self.rows[self._section][-1][-1] += text

    def pictures(self, section):
        return [each for place, name, each in self.elements if (place, name) == (section, "img")]
