"""Made-up data and other programs' models for the cases, written into the working folder."""

import csv
import json
import pickle
import struct
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser
from PIL import Image
from safetensors.numpy import save_file

ROWS = 64
RANDOM = np.random.default_rng(0)


def write_all():
    for write in (_arrays, _published_sets, _images, _tables, _texts, _models):
        write()


def _normal(*shape):
    return RANDOM.standard_normal(shape).astype("f4")


def _bytes(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


def _blocks(count, side, channels):
    """Images of 4 by 4 flat squares, which compress well."""
    return _bytes(count, 4, 4, channels).repeat(side // 4, 1).repeat(side // 4, 2)


def _csv(name, rows, header=True, delimiter=","):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows([list(rows[0])] * header + [list(row.values()) for row in rows])


def _arrays():
    x = _normal(ROWS + 16, 5)
    ids = RANDOM.integers(1, 12, (len(x), 7)) * (np.arange(7) < RANDOM.integers(1, 8, (len(x), 1)))
    sets = {
        "classes": (3 * x + 5, np.array([1, 2, 5])[(x[:, :3] + np.array([0.7, 0, 0])).argmax(1)]),
        "soft": (x, np.exp(x[:, :3]) / np.exp(x[:, :3]).sum(1, keepdims=True)),
        "labels": (x, (x[:, :3] > 0).astype("u1")),
        "amounts": (x, np.exp(x[:, :2] / 2) * [300, 2]),
        "pixels": (_bytes(len(x), 6, 6, 3), np.arange(len(x)) % 3),
        "ids": (ids, ids[:, 0] % 2),
        "tags": (ids, ids % 3),
    }
    for name, (x, y) in sets.items():
        np.savez(name, x_train=x[:ROWS], y_train=y[:ROWS], x_test=x[ROWS:], y_test=y[ROWS:])


def _published_sets():
    Path("idx").mkdir()
    for split, count in (("train", ROWS), ("t10k", 20)):
        files = {
            "images-idx3": _blocks(count, 28, 1)[..., 0],
            "labels-idx1": np.arange(count, dtype="u1") % 10,
        }
        for kind, array in files.items():
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            Path(f"idx/{split}-{kind}-ubyte").write_bytes(header + array.tobytes())

    def batch(count, key):
        pixels = _blocks(count, 32, 3).transpose(0, 3, 1, 2).reshape(count, -1)
        return {"data": pixels, key: [number % 10 for number in range(count)]}

    files = {f"data_batch_{number}": batch(13, "labels") for number in range(1, 6)}
    files |= {"test_batch": batch(10, "labels"), "batches.meta": {"label_names": list("jihgfedcba")}}
    files |= {"train": batch(ROWS, "fine_labels"), "test": batch(10, "fine_labels")}
    files["meta"] = {"fine_label_names": [f"kind {number}" for number in range(100)]}
    Path("cifar").mkdir()
    for name, content in files.items():
        Path("cifar", name).write_bytes(pickle.dumps(content, 4))


def _stripes(height, width):
    """Each channel varies along one axis only. Pillow's versions differ in which axis they resize first."""
    channels = _bytes(height, 1), _bytes(1, width), _bytes(height, 1)
    return np.stack(np.broadcast_arrays(*channels), -1)


def _picture(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def _images():
    """None is square, so cutting out the middle and stretching the whole give different pixels."""
    shapes, rows = [(8, 15), (14, 9), (7, 10)], []
    for n in range(ROWS):
        shape, kind = shapes[n % 3], ["cat", "dog", "émeu"][n // 2 % 3]
        _picture(f"photos/{kind}/{n}.png", _stripes(*shape))
        tags = ["old", "old;small", "small;wild", "wild"][n % 4]
        rows.append({"file": f"{n}.png", "tags": tags, "price": 100 + 7.25 * n, "owner": f"o{n % 8}"})
        _picture(f"scenes/images/{n}.png", _stripes(*shape))
        _picture(f"scenes/masks/{n}.png", RANDOM.choice(np.uint8([0, 3, 7, 255]), shape))
    _csv("photos.csv", rows)
    _picture("new_photos/wide.png", _stripes(9, 20))
    _picture("new_photos/tall_grey.png", _stripes(17, 8)[..., 0])
    _picture("new_photos/translucent.png", _bytes(5, 7, 4))
    turned = Image.Exif()
    turned[0x0112] = 6
    _picture("new_photos/turned.jpg", _blocks(1, 96, 3)[0, :, :60], exif=turned)


def _sale(n):
    area = round(RANDOM.uniform(30, 150), 1)
    return {
        "area": "" if n % 9 == 4 else area,
        "town": f"town {n % 20 if n < 60 else n}",  # The last ones occur once.
        "rooms": int(RANDOM.integers(1, 6)),
        "listed": "" if n == 11 else str(np.datetime64("2023-01-01") + int(RANDOM.integers(500))),
        "kind": ["flat", "house", "NA", ""][RANDOM.integers(4)],
        "agent": f"agent {n * 5 % 19}",
        "price": round(area * 3000 + RANDOM.normal(0, 9000), 2),
        "days": round(RANDOM.uniform(1, 90), 1),
        "sold": ["no", "yes"][n % 3 == 0],
        "new": ["no", "yes"][RANDOM.integers(2)],
        "large": ["no", "yes"][area > 90],
    }


def _tables():
    sales = [_sale(n) for n in range(ROWS)]
    _csv("sales.csv", sales)
    _csv("dated.csv", [row for row in sales if row["listed"]])
    odd = {"town": "unseen", "kind": "castle", "agent": "", "rooms": "", "listed": ""}
    _csv("new_sales.csv", [*sales[2:6], sales[-1], sales[0] | odd, sales[1] | {"listed": "2031-12-24"}])
    few = [{key: row[key] for key in ("area", "kind", "town", "sold")} for row in sales[:22]]
    _csv("repeated.csv", [few[n % 22] for n in range(ROWS)])
    bare = [
        {"a": str(row["days"]).replace(".", ","), "b": row["rooms"], "c": row["new"], "d": row["sold"]}
        for row in sales
    ]
    _csv("bare.csv", bare, header=False, delimiter=";")
    _csv("new_bare.csv", [{key: row[key] for key in "abc"} for row in bare[:5]], header=False, delimiter=";")
    Path("new_penguins.csv").write_text(
        "island,bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g,sex,year\n"
        "Biscoe,47.5,14.5,215,5100,female,2008\nDream,50.5,19.5,196,3800,male,2009\nElsewhere,38,,185,,NA,2007\n"
    )


def _texts():
    words = [
        "free",
        "Free",
        "WIN",
        "now",
        "see",
        "you",
        "at",
        "home",
        "café",
        "iPhone",
        "it's",
        "42",
        "!",
        "🙂",
        "你好",
    ]
    texts = [" ".join(RANDOM.choice(words, 2 + n % 5 + 12 * (n % 8 == 0))) for n in range(ROWS)]
    rows = [
        {"message": text, "label": ["ham", "spam"]["WIN" in text], "stars": len(text) / 7} for text in texts
    ]
    _csv("messages.csv", rows)
    new = ["FREE iphone, Café!", "unheard of", "", "see you " * 30, "win", "你好🙂 it's 24", texts[3]]
    _csv("new_messages.csv", [row | {"message": text} for row, text in zip(rows, new, strict=False)])


def _models():
    conv, bias, dense = _normal(4, 3, 3, 3) / 4, _normal(4) / 4, _normal(64, 3) / 8
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        foreign (float[1, 3, 6, 6] image) => (float[1, 3] scores) {
            convolved = Conv(image, conv, bias)
            features = Tanh(convolved)
            flat = Flatten(features)
            scores = MatMul(flat, dense)
        }""")
    weights = {"conv": conv / 8, "bias": bias, "dense": dense}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, "foreign.onnx")

    layers = [
        {"type": "Conv2d", "args": {"in_channels": 3, "out_channels": 4, "kernel_size": 3}},
        {"type": "Tanh"},
        {"type": "Flatten"},
        {"type": "Linear", "args": {"in_features": 64, "out_features": 3, "bias": False}},
    ]
    meta = {"type": "Sequential", "config": layers, "version": 2, "format": "netcl.single-file"}
    with Path("foreign.netcl").open("wb") as file:
        arrays = {"0:weight": conv / 64, "0:bias": bias, "3:weight": dense}
        np.savez(file, **arrays, __netcl_meta__=np.array(json.dumps(meta)))

    norm = {
        f"bn1.{name}": np.abs(_normal(4)) + 0.5 for name in ("weight", "bias", "running_mean", "running_var")
    }
    save_file({"conv1.weight": conv, "fc.weight": _normal(9, 4), **norm}, "small.safetensors")
