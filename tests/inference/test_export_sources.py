"""Every source, and every shipped config, from a checkpoint to onnxruntime."""

import gzip
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from cltrain.data.sources import Cifar10, Cifar100, mnist
from cltrain.data.sources.base import Source
from cltrain.experiment.config import load_experiment
from tests import boxes
from tests.data.sources.test_downloaded_sets import archive
from tests.data.sources.test_fashion_mnist import idx
from tests.exports import assert_onnx_matches_predict, lively_model
from tests.photos import class_folders, scene
from tests.sales import config, reviews, sales, write_table

pytestmark = pytest.mark.usefixtures("cli")

ROOT = Path(__file__).parents[2]
SHIPPED = sorted(path for folder in ("configs", "recipes") for path in (ROOT / folder).rglob("*.yaml"))
# A language model is not exported as ONNX.
SHIPPED = [path for path in SHIPPED if "corpus:" not in path.read_text(encoding="utf-8")]
QUICK = {"cnn", "embedder", "mlp", "unet", "vit", "mobilenet_v2"}
# The largest models repeat one layer.
SHALLOW = {
    "gpt2": ["model.0.depth=1", "data.source.vocabulary=999"],
    "llama": ["model.1.repeat=1", "data.source.vocabulary=999"],
    "bert_base": ["model.4.repeat=1"],
    "vit_b": ["model.0.depth=1"],
    "long_context": ["model.2.repeat=1"],
}
RANDOM = np.random.default_rng(0)


def idx_files():
    images, labels = RANDOM.integers(0, 256, (20, 28, 28), np.uint8), np.arange(20, dtype=np.uint8) % 10
    for name, array in zip(mnist.CHECKSUMS, (images, labels) * 2, strict=True):
        Path(name).write_bytes(gzip.compress(idx(array)))
    return "{path: .}"


def cifar_file(layout):
    batch = {"data": RANDOM.integers(0, 256, (21, 3072), np.uint8), f"{layout.prefix}labels": [0, 1, 2] * 7}
    Path(layout.archive).write_bytes(archive(layout, **dict.fromkeys(layout.train, batch)))
    return "{path: .}"


def arrays_file():
    """Features and targets that are far from standard."""
    np.savez("a.npz", x=RANDOM.normal(300, [1, 20, 50], (40, 3)), y=RANDOM.normal(-900, 60, (40, 2)))
    return "{path: a.npz}"


def photos():
    return f"{{path: {class_folders(Path('photos'), ('red', 'green', 'blue'))}}}"


def scenes():
    for number in range(12):
        scene(Path(), number)
    return "{images: images, masks: masks}"


def labelled_boxes():
    boxes.export(Path("d"), boxes.scenes((8, 3, 2)), "{split}", "{split}/*.xml")
    return "{path: d, size: [24, 32]}"


STAND_INS = {
    "arrays": arrays_file,
    "boxes": labelled_boxes,
    "cifar10": lambda: cifar_file(Cifar10.layout),
    "cifar100": lambda: cifar_file(Cifar100.layout),
    "fashion_mnist": idx_files,
    "fashion_mnist_sample": lambda: "{}",
    "image_folder": photos,
    "image_masks": scenes,
    "mnist": idx_files,
    "penguins": lambda: "{}",
    "random": lambda: "{shape: [5], samples: 30}",
    "table": lambda: f"{{path: {write_table('a.csv', sales())}, target: price}}",
    "text": lambda: f"{{path: {write_table('a.csv', reviews())}, column: review, target: label}}",
}
"""By source: writes its files, and gives its options."""
MODELS = {
    "boxes": "[conv2d: {filters: 4, kernel_size: 8, strides: 8}, predict_boxes: $outputs]",
    "image_masks": "[conv2d: {filters: $outputs, kernel_size: 3, padding: same}]",
    "text": "[embedding: 4, flatten, dense: $outputs]",
}


@pytest.mark.parametrize(
    "name", [name for name, each in Source.registered().items() if each.__module__.startswith("cltrain.")]
)
def test_every_source(name):
    overrides = ["data.transforms=[to_float, normalize]"] * (name == "arrays")
    model = MODELS.get(name, "[flatten, dense: $outputs]")
    assert_onnx_matches_predict(
        *lively_model(config(f"{{{name}: {STAND_INS[name]()}}}", *overrides, model=model))
    )


def test_columns_may_have_the_names_of_outputs():
    names = ("input", "output", "output_column", "probabilities")
    write_table("a.csv", [dict(zip(names, RANDOM.random(4), strict=True), y="ab"[n % 2]) for n in range(30)])
    model, _ = lively_model(config("{table: {path: a.csv, target: y}}"))
    session = onnxruntime.InferenceSession(model.export())
    inputs = {each.name: np.float32([n]) for n, each in enumerate(session.get_inputs())}
    expected = model.predict({name: [n] for n, name in enumerate(names)})
    np.testing.assert_allclose(session.run(["output"], inputs)[0], expected, atol=1e-4)


def stand_in(source):
    """Overrides that spare a config its real data, and its largest inputs."""
    if source.type_name == "random":
        shape = [min(size, 64) for size in source.shape] if len(source.shape) == 3 else list(source.shape)
        shape = [min(size, 32) for size in source.shape] if source.vocabulary or source.masks else shape
        return [f"data.source.shape={shape}", "data.source.samples=14"]
    overrides = [f"data.source={{{source.type_name}: {STAND_INS[source.type_name]()}}}"]
    return overrides + ["data.source.size=64"] * hasattr(source, "size")


def shipped(path):
    name, is_quick = path.relative_to(ROOT).as_posix(), path.parent.name == "configs" and path.stem in QUICK
    return pytest.param(path, id=name, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize("path", list(map(shipped, SHIPPED)))
def test_every_shipped_config(path):
    overrides = stand_in(load_experiment(path).data.source) + SHALLOW.get(path.stem, [])
    experiment = load_experiment(path, overrides)
    assert_onnx_matches_predict(*lively_model(experiment))
