"""The data on which each recipe is measured, and how its trained model is scored."""

import lzma
import shutil
import subprocess
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cltrain.experiment.dataset import load_dataset
from cltrain.inference.evaluation import evaluate
from tests.language import orders, write_chats

PHOTOS_PER_CLASS = 100


def made_once(folder, make):
    """An attempt that was cut short does not count."""
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        make(unfinished)
        unfinished.rename(folder)
    return folder


class Files:
    """Each method gives the overrides that point a recipe at its data. What must be made goes into `work`."""

    def __init__(self, data, work):
        self._data, self._work = data.resolve(), work.resolve()
        own = self._data / "fashion-mnist"
        self._fashion = own if own.exists() else None

    def fashion(self):
        return [f"data.source.path={self._fashion}"] if self._fashion else []

    def cifar(self):
        return [f"data.source={{image_folder: {self._cifar()}}}"]

    def photos(self):
        def copy_the_first(folder):
            for class_folder in self._cifar().glob("*/*/"):
                (target := folder / class_folder.relative_to(self._cifar())).mkdir(parents=True)
                for photo in sorted(class_folder.iterdir())[:PHOTOS_PER_CLASS]:
                    shutil.copy(photo, target)

        weights = self._data / "resnet18.safetensors"
        own_weights = [f"model.0.weights={weights}"] if weights.exists() else []
        return [f"data.source.path={made_once(self._work / 'photos', copy_the_first)}", *own_weights]

    def camvid(self):
        encoder = self._data / "resnet18"
        own_weights = [f"model.0.encoder={encoder}"] if encoder.exists() else []
        return [f"data.source.images={self.unpacked('camvid')}", *own_weights]

    def cells(self):
        cells = self.unpacked("bccd")
        weights = self._data / "resnet18"
        return [f"data.source.path={cells}", *[f"model.0.backbone={weights}"] * weights.exists()]

    def housing(self):
        return [f"data.source.path={self._data / 'california-housing.csv'}"]

    def messages(self):
        return [f"data.source.path={self._data / 'sms-spam.tsv'}"]

    def plays(self):
        return [f"data.source.path={made_once(self._work / 'plays', self._unpack_plays)}"]

    def _unpack_plays(self, folder):
        (folder / "plays.txt").write_bytes(lzma.decompress((self._data / "shakespeare.txt.xz").read_bytes()))

    def chats(self):
        chats = made_once(
            self._work / "chats", lambda folder: write_chats(folder / "a.jsonl", [*orders()][:300])
        )
        weights = self._data / "smollm2"
        return [f"data.source.path={chats}", *[f"model.0.weights={weights}"] * weights.exists()]

    def _cifar(self):
        return self.unpacked("cifar10-jpeg")

    def unpacked(self, name):
        def unpack(folder):  # Several times as fast as the module tarfile.
            command = ["tar", "xf", self._data / f"{name}.tar.xz", "--strip-components=1", "-C", folder]
            subprocess.run(command, check=True)

        return made_once(self._work / name, unpack)


def held_out(model):
    test = load_dataset(model.loaded.experiment).splits["test"]
    return test.inputs["input"][:], test.targets["output"]


def scores(template):
    def score(model):
        evaluation = evaluate(model.loaded, None)
        return f"{evaluation.split} {template.format(**evaluation.metrics)}"

    return score


def accuracy_with_tta(model):
    return f"test accuracy {evaluate(model.loaded.with_tta()).metrics['accuracy']:.1%} with --tta"


def recall_at_1(points, labels):
    points = points.reshape(len(points), -1).astype(np.float64)
    lengths, nearest = (points**2).sum(axis=1), []
    for rows in np.array_split(np.arange(len(points)), 10):
        distances = lengths - 2 * points[rows] @ points.T
        distances[np.arange(len(rows)), rows] = np.inf
        nearest.append(distances.argmin(axis=1))
    return (labels[np.concatenate(nearest)] == labels).mean()


def recall_beside_pixels(model):
    pixels = recall_at_1(*held_out(model))
    return f"test Recall@1 {model.evaluate()['recall_at_1']:.1%} (raw pixels {pixels:.1%})"


def psnr_of_noisy_images(model):
    """`eval` adds no noise."""
    [noise] = model.loaded.experiment.data.augment
    clean = np.asarray(held_out(model)[0], np.float32)
    noisy = np.random.default_rng(0).normal(clean, 255 * noise.std).clip(0, 255).round().astype(np.uint8)
    before, after = (10 * np.log10(255**2 / np.mean((x - clean) ** 2)) for x in (noisy, model.predict(noisy)))
    return f"test PSNR {after:.1f} dB (the noisy images {before:.1f} dB)"


class Trial(NamedTuple):
    data: str
    overrides: Callable
    score: Callable


ACCURACY = scores("accuracy {accuracy:.1%}")
TRIALS = {
    "fashion_mnist": Trial("Fashion-MNIST", Files.fashion, ACCURACY),
    "cifar10": Trial("a lossy JPEG copy of CIFAR-10", Files.cifar, ACCURACY),
    "cifar10_fast": Trial("a lossy JPEG copy of CIFAR-10", Files.cifar, accuracy_with_tta),
    "fine_tune": Trial(
        f"{PHOTOS_PER_CLASS} photos a class of CIFAR-10's JPEG copy, enlarged", Files.photos, ACCURACY
    ),
    "metric_learning": Trial("Fashion-MNIST", Files.fashion, recall_beside_pixels),
    "denoising": Trial("Fashion-MNIST", Files.fashion, psnr_of_noisy_images),
    "segmentation": Trial(
        "CamVid at half size, with unlabelled as a class",
        Files.camvid,
        scores("mean IoU {iou:.1%}, pixel accuracy {accuracy:.1%}"),
    ),
    "detection": Trial("BCCD's blood smears", Files.cells, scores("map50 {map50:.3f}, map {map:.3f}")),
    "shakespeare": Trial("1.1 MB of Shakespeare's plays", Files.plays, scores("loss {loss:.3f}")),
    "chat_format": Trial("300 model-written chats", Files.chats, scores("loss {loss:.4f}")),
    "table_regression": Trial("California housing", Files.housing, scores("RMSE {rmse:,.0f}, R2 {r2:.2f}")),
    "text_classification": Trial(
        "the SMS Spam Collection", Files.messages, scores("accuracy {accuracy:.1%}, F1 of spam {f1:.1%}")
    ),
}
