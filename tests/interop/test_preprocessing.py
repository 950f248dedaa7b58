"""An ONNX file takes its preprocessing and labels from the files of transformers and timm beside it."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cltrain
from tests.interop.onnx_import.files import parsed, saved
from tests.photos import class_folders, save

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
NORMALIZE = {"image_mean": MEAN, "image_std": STD}
TIMM = {"input_size": [3, 16, 16], "crop_pct": 0.5, "mean": MEAN, "std": STD}
ROWS, COLUMNS = np.mgrid[:64, :128]
PHOTO = np.dstack([ROWS * 4, COLUMNS * 2, 255 - ROWS - COLUMNS]).astype(np.uint8)


def normalized(pixels):
    return (pixels / 255 - MEAN) / STD


# The settings, the size that the photo is resized to, and what becomes of its middle 16 by 16 pixels.
PROCESSORS = {
    "vit": ({"size": {"height": 16, "width": 16}, **NORMALIZE}, (16, 16), normalized),
    "old vit": ({"size": 16, "image_mean": 0.5, "image_std": 0.5}, (16, 16), lambda x: x / 127.5 - 1),
    "clip": (
        {"size": {"shortest_edge": 32}, "do_center_crop": True, "crop_size": 16, **NORMALIZE},
        (32, 64),
        normalized,
    ),
    "deit": (
        {"size": {"height": 32, "width": 32}, "do_center_crop": True, "crop_size": 16, **NORMALIZE},
        (32, 32),
        normalized,
    ),
    "convnext": ({"size": 16, "crop_pct": 0.5, **NORMALIZE}, (32, 64), normalized),
    "mobilevit": (
        {"size": 32, "do_center_crop": True, "crop_size": 16, "do_flip_channel_order": True},
        (32, 64),
        lambda x: x[..., ::-1] / 255,
    ),
    "efficientnet": (
        {"size": 16, "rescale_factor": 1 / 127.5, "rescale_offset": True, "include_top": True, **NORMALIZE},
        (16, 16),
        lambda x: (x / 127.5 - 1 - MEAN) / STD / STD,
    ),
    "raw": ({"size": 16, "do_rescale": False, "do_normalize": False, **NORMALIZE}, (16, 16), lambda x: x),
}
CASES = {name: ("preprocessor_config.json", *case) for name, case in PROCESSORS.items()} | {
    "timm": ("config.json", {"pretrained_cfg": TIMM}, (32, 64), normalized),
    "old timm": ("config.json", TIMM | {"crop_mode": "squash"}, (32, 32), normalized),
}


def write(name, settings):
    Path(name).write_text(json.dumps(settings), "utf-8-sig")


def identity(path, shape="N, C, H, W"):
    text = f"(float[{shape}] x) => (float[] y) {{ y = MaxPool <kernel_shape = [1, 1]> (x) }}"
    return saved(Path(path), parsed(text))


def classifier():
    """The score of a class is the mean of its colour."""
    text = "(float[N, 3, 16, 16] x) => (float[N, 3] y) { p = GlobalAveragePool (x)\n y = Flatten (p) }"
    return saved(Path("m.onnx"), parsed(text))


@pytest.mark.parametrize("name", CASES)
def test_photos_are_prepared_as_the_settings_say(cli, name):
    file, settings, (height, width), convert = CASES[name]
    write(file, settings)
    resized = np.asarray(Image.fromarray(PHOTO).resize((width, height), Image.Resampling.BILINEAR), float)
    expected = convert(resized[height // 2 - 8 :, width // 2 - 8 :][:16, :16]).transpose(2, 0, 1)[None]
    Path("onnx").mkdir()
    save(Path("a.png"), PHOTO)
    for model in (identity("onnx/free.onnx"), identity("fixed.onnx", "N, 3, 16, 16")):
        assert "warning" not in cli("predict", model, "a.png", "-o", "y.npy").err.lower()
        np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-4)
    cli("export", "fixed.onnx", "-o", "m.h5")
    Path(file).unlink()
    cli("predict", "m.h5", "a.png", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-4)


@pytest.mark.parametrize("size", [(19, 19), (19, 22), (21, 19), (40, 59), (57, 38)])
@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_an_odd_margin_is_halved_as_the_models_library_does(cli, library, size):
    """timm crops with torchvision, which rounds to even. Both halve the whole margin at once."""
    if library == "timm":
        write("config.json", TIMM | {"crop_pct": 16 / 19, "interpolation": "bilinear"})
    else:
        write("preprocessor_config.json", {"size": 19, "do_center_crop": True, "crop_size": 16, **NORMALIZE})
    photo = np.random.default_rng(0).integers(256, size=(*size, 3), dtype="u1")
    height, width = (side * 19 // min(size) for side in size)
    top, left = ((round if library == "timm" else int)((side - 16) / 2) for side in (height, width))
    resized = np.asarray(Image.fromarray(photo).resize((width, height), Image.Resampling.BILINEAR))
    cli("predict", identity("m.onnx"), save(Path("a.png"), photo), "-o", "y.npy")
    expected = normalized(resized[top:, left:][:16, :16]).transpose(2, 0, 1)
    np.testing.assert_allclose(np.load("y.npy")[0], expected, atol=0.021)  # One level.


@pytest.mark.parametrize(
    "labels",
    [{"id2label": {"2": "blue", "0": "red", "1": "green"}}, {"label_names": ["red", "green", "blue"]}],
)
def test_classes_get_their_names(cli, labels):
    write("config.json", labels | {"pretrained_cfg": TIMM})
    class_folders(Path("photos"))
    assert {row["prediction"] for row in cli.rows("predict", classifier(), "photos/green")} == {"green"}
    assert cli.json("eval", "m.onnx", "--data", "photos")["metrics"]["accuracy"] == 1


def test_classes_that_share_a_name_stay_apart(cli):
    write("config.json", {"label_names": ["crane", "crane", "hen"]})
    classes = cltrain.load(classifier()).loaded.schema.targets["output"].classes
    assert classes == ("crane (0)", "crane (1)", "hen")


def test_other_programs_settings_are_passed_over_and_faulty_ones_are_named(cli):
    words = "predict", classifier(), save(Path("a.png"), PHOTO)
    write("config.json", [{"type": "ReLU"}])
    write("preprocessor_config.json", {"sampling_rate": 16000})
    assert "ImageNet's mean" in cli(*words).err
    write("preprocessor_config.json", {"size": 16, "image_std": [0, 1, 1]})
    assert "preprocessor_config.json: its 'image_std' cannot be" in cli(*words, status=2).err
    Path("preprocessor_config.json").write_text("{")
    assert "not valid JSON" in cli(*words, status=2).err


def test_a_layer_trains_with_the_statistics_beside_its_file(cli):
    write("preprocessor_config.json", {"size": 16, **NORMALIZE})
    source, model = f"{{image_folder: {class_folders(Path('photos'))}}}", "[onnx: m.onnx, dense: $outputs]"
    classifier()
    cli.fit(source, "train.epochs=1", model=model)
    assert "learned with" not in cli.err
    for name in ("m.onnx", "preprocessor_config.json"):
        Path(name).unlink()
    cli("fit", "tiny.yaml", "train.epochs=2", "--resume", "--out", "run")
    _, normalize = cltrain.load("run/last.h5").loaded.schema.transforms["input"]
    assert (*normalize.mean, *normalize.std) == pytest.approx(MEAN + STD)
