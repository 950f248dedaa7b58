"""Exports that resize photos themselves, and the preprocessing that every export states."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageOps

import cltrain
from cltrain.inference.export import raw_images
from tests.docs.pages import ROOT, blocks, read
from tests.interop.onnx_import.files import backbone
from tests.photos import class_folders, save
from tests.serve import kinds

pytestmark = pytest.mark.usefixtures("cli")
SIZES = [(6, 10), (37, 23), (3, 4), (1, 1), (50, 201), (90, 2), (9, 20)]


def noise(channels=3):
    draw = np.random.default_rng(0).integers
    pixels = [draw(40, 216, size=(*size, channels), dtype="u1") for size in SIZES]
    return [
        save(Path(f"new/{n}.png"), x[..., 0] if channels == 1 else x) for n, x in enumerate(pixels)
    ], pixels


def exported(cli, model, *flags):
    cli("export", model, "-o", "out.onnx", *flags)
    session = onnxruntime.InferenceSession("out.onnx")
    return session, json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])


def classifier(resize="stretch", channels=3):
    class_folders(Path("photos"), ("red", "green", "blue"))
    source = f"{{image_folder: {{path: photos, size: [6, 10], resize: {resize}, channels: {channels}}}}}"
    return kinds.save(source, model="[flatten, dense: $outputs]")


def imported():
    """It resizes to 11, takes the middle 8, and wants its channels reversed, scaled and first."""
    settings = {"size": {"shortest_edge": 11}, "crop_size": 8, "do_center_crop": True}
    settings |= {"do_flip_channel_order": True, "image_mean": [0.2, 0.5, 0.7], "image_std": [0.2, 0.3, 0.4]}
    Path("preprocessor_config.json").write_text(json.dumps(settings))
    return backbone(Path("m.onnx"))


def from_timm():
    """It rounds an odd margin to even."""
    settings = {"input_size": [3, 8, 8], "crop_pct": 8 / 11, "mean": [0.2, 0.5, 0.7], "std": [0.2, 0.3, 0.4]}
    Path("config.json").write_text(json.dumps(settings))
    return backbone(Path("m.onnx"))


def published():
    """It resizes bicubically."""
    return kinds.hub_photos()[0]


def assert_close(found, expected):
    """A pixel may differ by 1 or 2, since Pillow chooses which axis to resize and round first."""
    np.testing.assert_allclose(found, expected, atol=0.04 * np.ptp(expected, axis=0).max())


def assert_as_predict(cli, model, channels=3):
    (files, pixels), (session, stated) = noise(channels), exported(cli, model, "--raw-images")
    [given] = session.get_inputs()
    assert (given.name, given.type) == ("input", "tensor(uint8)")
    assert given.shape == ["batch", "height", "width", channels]
    assert stated["input"]["before"] == []
    cli("predict", model, *files, "-o", "expected.npy")
    expected = np.load("expected.npy")
    found = [session.run(["output"], {"input": np.stack([x, x])})[0][1] for x in pixels]
    assert_close(found, expected)
    assert not cli("predict", "out.onnx", *files, "-o", "again.npy").err
    np.testing.assert_allclose(np.load("again.npy"), expected, atol=1e-4)


@pytest.mark.parametrize(("resize", "channels"), [("stretch", 3), ("pad", 3), ("crop", 1)])
def test_photos_of_any_size_give_the_outputs_of_predict(cli, resize, channels):
    assert_as_predict(cli, classifier(resize, channels), channels)


@pytest.mark.slow
@pytest.mark.parametrize("make", [imported, from_timm, published])
def test_another_program_s_model_gets_its_crop_and_scaling_too(cli, make):
    assert_as_predict(cli, make())


@pytest.mark.slow
def test_a_detector_s_boxes(cli):
    model, _ = kinds.boxes()
    (files, pixels), (session, _) = noise(), exported(cli, model, "--raw-images")
    cli("predict", model, files[0], "-o", "expected.npy")
    [found] = session.run(["output"], {"input": pixels[0][None]})
    assert found[0, :3].any(1).all()
    np.testing.assert_allclose(found[0, :3], np.load("expected.npy")[0, :3], atol=0.01)


@pytest.mark.slow
def test_a_table_s_photos(cli):
    model, [file] = kinds.listings()
    session, stated = exported(cli, model, "--raw-images")
    row, pixels = kinds.rows_of(file)[1], np.asarray(Image.open("new/b é.png").resize((29, 13)))
    save(Path(row["photo"]), pixels)
    inputs = {"photo": pixels[None], "the text": [row["the text"]], "size": np.float32([row["size"]])}
    expected = cli.json("predict", model, file)["predictions"][1]["price"]
    assert session.run(["price"], inputs)[0].item() == pytest.approx(expected, rel=0.01)
    assert {name: each["before"] for name, each in stated.items()} == {name: [] for name in inputs}
    assert "NaN" in stated["size"]["values"]


def covering(image, size, resample):
    scale = max(np.divide(size, image.size))
    return image.resize(
        [max(int(old * scale), new) for old, new in zip(image.size, size, strict=True)], resample
    )


def followed(steps, file):
    """What a caller makes of the stated steps."""
    x = Image.open(file)
    for step in steps:
        [(name, options)] = step.items() if isinstance(step, dict) else [(step, {})]
        if name == "resize":
            resize = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "cover": covering}[options["mode"]]
            x = np.asarray(resize(x, options["size"][::-1], Image.Resampling[options["filter"].upper()]))
        elif name == "center_crop":
            halve = {"even": np.rint, "down": np.floor}[options["round"]]
            top, left = halve((np.array(x.shape[:2]) - options["size"]) / 2).astype(int)
            x = x[top:, left:][: options["size"][0], : options["size"][1]]
        elif name == "normalize":
            x = (x - options["mean"]) / options["std"]
        else:
            x = {"reverse_channels": x[..., ::-1], "channels_first": x.transpose(2, 0, 1)}[name]
    return np.float32(x)


@pytest.mark.parametrize(
    "make", [classifier, imported, from_timm, pytest.param(published, marks=pytest.mark.slow)]
)
def test_the_stated_steps_give_the_outputs_of_predict(cli, make):
    model, (files, _) = make(), noise()
    session, stated = exported(cli, model)
    cli("predict", model, *files, "-o", "expected.npy")
    [found] = session.run(["output"], {"input": [followed(stated["input"]["before"], x) for x in files]})
    assert_close(found, np.load("expected.npy"))


@pytest.mark.slow
def test_a_pretrained_tokenizer_s_inputs_are_stated_and_the_docs_call_works(cli):
    model, _ = kinds.hub_text()
    session, stated = exported(cli, model)
    [call] = [x.text for x in blocks(read(ROOT / "docs/export.md")) if "tokenizer.json" in x.text]
    exec(call.replace("model.onnx", "out.onnx"), names := {})
    expected = cltrain.load(model, device="numpy").predict(["It arrived broken.", "Lovely!"])
    np.testing.assert_allclose(names["output"], expected, atol=1e-5)
    assert list(stated) == [each.name for each in session.get_inputs()] == ["input_ids", "attention_mask"]


def test_the_check_finds_a_wrong_resizing(cli, monkeypatch):
    weights = raw_images._weights
    monkeypatch.setattr(raw_images, "_weights", lambda w, *x: [w.op("Sqrt", y) for y in weights(w, *x)])
    assert "not resized as" in cli("export", classifier(), "--raw-images", status=1).err


def test_refusals(cli):
    assert "is for ONNX" in cli("export", classifier(), "--raw-images", "-o", "m.npz", status=2).err
    assert "takes none" in cli("export", kinds.arrays()[0], "--raw-images", status=2).err
    assert not Path("model.onnx").exists()
