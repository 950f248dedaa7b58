"""The files and runs that the manual takes for granted, each made when a block first names it."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import openpyxl

from cltrain.data.sources import mnist
from cltrain.data.sources.download import cache_folder
from cltrain.data.sources.mnist import FashionMnistSample
from cltrain.data.splits import Split
from tests import netcl_files
from tests.photos import class_folders, photo, scene
from tests.sales import reviews, sales, write_table
from tests.series.tables import days

_RANDOM = np.random.default_rng(0)


def _grey(count):
    return _RANDOM.integers(0, 256, (count, 28, 28, 1), np.uint8)


def _workbook(path):
    rows, book = sales(60), openpyxl.Workbook()
    for row in (list(rows[0]), *(list(row.values()) for row in rows)):
        book.active.append(row)
    book.save(path)


def _mnist(_):
    (folder := cache_folder("mnist")).mkdir(parents=True, exist_ok=True)
    for name in mnist.CHECKSUMS:
        array = _grey(40)[..., 0] if "images" in name else np.arange(40, dtype=np.uint8) % 10
        header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
        (folder / name.removesuffix(".gz")).write_bytes(header + array.tobytes())


def _visits(path):
    write_table(path, [{"day": day, "visits": 90 + n % 7 * 5 + n % 3} for n, day in enumerate(days(120))])


def _coloured():
    return _RANDOM.random((4, 8, 8, 3), np.float32)


FILES = {
    **dict.fromkeys(("photos", "new", "more"), class_folders),
    **dict.fromkeys(("one.jpg", "query.jpg"), photo),
    **dict.fromkeys(("sales.csv", "december.csv"), lambda path: write_table(path, sales(60))),
    **dict.fromkeys(("sales.xlsx", "new.xlsx"), _workbook),
    **dict.fromkeys(("images.npy", "new.npy", "known.npy"), lambda path: np.save(path, _grey(6))),
    **dict.fromkeys(("input.npy", "batch.npy"), lambda path: np.save(path, _coloured())),
    "labelled.npz": lambda path: np.savez(path, x=_coloured(), y=np.arange(4)),
    "roads": lambda path: [scene(path, number) for number in range(8)],
    "visits.csv": _visits,
    "reviews.csv": lambda path: write_table(path, reviews()),
    "model.netcl": lambda path: netcl_files.save_netcl(netcl_files.CNN, path=path),
    "layers.json": lambda path: path.write_text(json.dumps(netcl_files.CNN)),
    "data.source=mnist": _mnist,
}
COMMANDS = {
    "runs/cnn-1": ["fit configs/cnn.yaml"],
    "runs/embedder-1": ["fit configs/embedder.yaml"],
    "runs/my-1": ["init photos -o my.yaml", "fit my.yaml"],
    "runs/roads-1": ["init roads", "fit roads.yaml"],
    "runs/sales-1": ["init sales.csv --target price -o sales.yaml", "fit sales.yaml"],
    "runs/reviews-1": ["init reviews.csv --target label -o reviews.yaml", "fit reviews.yaml"],
    "runs/visits-1": ["init visits.csv --target visits --horizon 7 -o visits.yaml", "fit visits.yaml"],
    "runs/cnn-2": ["fit configs/cnn.yaml seed=1"],
    "resnet18.onnx": ["export model.netcl -o resnet18.onnx"],
}


def provide(word, cltrain):
    """`cltrain` runs a command. An unknown name is left alone: an output, or a mistake that will show."""
    name = word.removeprefix("train.init_from=").rstrip("/")
    name = "/".join(name.split("/")[:2]) if name.startswith("runs/") else name
    if not Path(name).exists():
        if name in FILES:
            FILES[name](Path(name))
        for command in COMMANDS.get(name, ()):
            cltrain(command.split())


def shrink_the_sample(monkeypatch):
    load = FashionMnistSample.load

    def first_few(source, seed):
        description, splits = load(source, seed)
        return description, {name: Split(x.inputs[:40], x.targets[:40]) for name, x in splits.items()}

    monkeypatch.setattr(FashionMnistSample, "load", first_few)


def copy_examples(root):
    for folder in ("configs", "recipes"):
        shutil.copytree(root / folder, folder)
