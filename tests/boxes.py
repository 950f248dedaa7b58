"""Scenes of coloured rectangles, written as labelling tools export them, and pycocotools' scores."""

import contextlib
import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.photos import COLOURS, save

NAMES = ["red", "blue"]
"""Not sorted, as a tool's list of classes seldom is."""
SHORT = {"train": "train", "validation": "valid", "test": "test"}


class Scene(NamedTuple):
    stem: str
    pixels: np.ndarray
    boxes: list
    """Each a name, and left, top, right and bottom in pixels."""

    @property
    def size(self):
        return self.pixels.shape[1::-1]


def scene(stem, generator, objects, size=(24, 32)):
    """Each object has a half of its own."""
    pixels, boxes = generator.integers(90, 130, (*size, 3), np.uint8), []
    for half in generator.permutation(2)[:objects]:
        width, height = generator.integers(size[1] // 4, size[1] // 2, 2).tolist()
        left = int(half * size[1] // 2 + generator.integers(size[1] // 2 - width + 1))
        top, name = int(generator.integers(size[0] - height + 1)), NAMES[generator.integers(2)]
        pixels[top : top + height, left : left + width] = COLOURS[name]
        boxes.append((name, left, top, left + width, top + height))
    return Scene(stem, pixels, boxes)


def scenes(counts=(6, 3, 2)):
    """By split. Every sixth has no object."""
    generator = np.random.default_rng(0)
    return {
        split: [scene(f"{split[:2]}.{n}", generator, (2, 1, 2, 2, 1, 0)[n % 6]) for n in range(count)]
        for split, count in zip(SHORT, counts, strict=False)
    }


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def voc_text(each, extra="", size=None):
    objects = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
        for name, left, top, right, bottom in each.boxes
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*(size or each.size))
    return f"<annotation><filename>{each.stem}.png</filename>{size}\n{objects}</annotation>\n"


def yolo_text(each):
    width, height = each.size
    return "".join(
        f"{NAMES.index(name)} {(left + right) / 2 / width:.6f} {(top + bottom) / 2 / height:.6f} "
        f"{(right - left) / width:.6f} {(bottom - top) / height:.6f}\n"
        for name, left, top, right, bottom in each.boxes
    )


def coco_content(part, prefix=""):
    """Category 0 is unused, as in Roboflow's."""
    boxes = [(number, *box) for number, each in enumerate(part) for box in each.boxes]
    return {
        "categories": [{"id": 3 * n, "name": name} for n, name in enumerate(["things", *NAMES])],
        "images": [
            {"id": n, "file_name": f"{prefix}{x.stem}.png", "width": x.size[0], "height": x.size[1]}
            for n, x in enumerate(part)
        ],
        "annotations": [
            {
                "id": n,
                "image_id": image,
                "category_id": 3 + 3 * NAMES.index(name),
                "bbox": [x, y, r - x, b - y],
            }
            for n, (image, name, x, y, r, b) in enumerate(boxes, 1)
        ],
    }


def export(root, parts, images, labels, lists=None, line="{stem}"):
    """`images`, `labels` and `lists` are paths, in which {split} and {Split} stand for the split's name."""
    for split, part in parts.items():
        words = {"split": SHORT[split], "Split": split.title()}
        folder, label = Path(root, images.format(**words)), Path(root, labels.format(**words))
        for each in part:
            save(folder / f"{each.stem}.png", each.pixels)
            if label.stem == "*":
                write(label.with_stem(each.stem), (voc_text if label.suffix == ".xml" else yolo_text)(each))
        if label.suffix == ".json":
            write(label, json.dumps(coco_content(part)))
        if lists:
            write(
                Path(root, lists.format(**words)),
                "".join(line.format(stem=x.stem, **words) + "\n" for x in part),
            )
    return Path(root)


def coco_scores(detections, targets, most=100):
    """map50 and map by class number, and under "all", of arrays as `cltrain.nn.boxes` lays them out."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def entries(photos, key):
        rows = [
            (image, row) for image, rows in enumerate(photos) for row in np.float64(rows).tolist() if row[4]
        ]
        return [
            {"id": n, "image_id": image, "category_id": int(label), "bbox": [x, y, r - x, b - y], "area": 1}
            | {key: int(value < 0) if key == "iscrowd" else value}
            for n, (image, (x, y, r, b, value, label)) in enumerate(rows, 1)
        ]

    true, found = entries(targets, "iscrowd"), entries(detections, "score")
    classes = sorted({each["category_id"] for each in true + found})
    with contextlib.redirect_stdout(io.StringIO()):
        (truth := COCO()).dataset = {
            "info": {},
            "images": [{"id": number} for number in range(len(targets))],
            "categories": [{"id": number} for number in classes],
            "annotations": true,
        }
        truth.createIndex()
        judge = COCOeval(truth, truth.loadRes(found), "bbox")
        judge.params.maxDets, judge.params.areaRng = [most], judge.params.areaRng[:1]
        judge.evaluate()
        judge.accumulate()
    curves = dict(zip(classes, judge.eval["precision"][..., 0, 0].transpose(2, 0, 1), strict=True))
    scores = {k: {"map50": x[0].mean(), "map": x.mean()} for k, x in curves.items() if x.min() >= 0}
    return scores | {"all": {key: np.mean([x[key] for x in scores.values()]) for key in ("map50", "map")}}
