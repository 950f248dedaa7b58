"""Test-time augmentation, against the same views made with NumPy and predicted one by one."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from cltrain.errors import InputError
from cltrain.experiment.config import parse_experiment
from cltrain.inference.evaluation import evaluate, load_splits
from cltrain.inference.loading import load_model
from cltrain.inference.model import Model
from tests.boxes import export, scenes
from tests.exports import lively_model
from tests.interop.onnx_import.files import draw, parsed
from tests.photos import class_folders, photo

pytestmark = pytest.mark.usefixtures("cli")

IMAGES = np.random.default_rng(0).integers(256, size=(23, 6, 5, 3), dtype=np.uint8)
CLASSES, MASKS, NUMBERS = np.arange(23) % 3, IMAGES[..., 0] // 86, IMAGES.mean((1, 2))
WHOLE, BY_PIXEL = "flatten, dense: $outputs", "conv2d: {filters: $outputs, kernel_size: 3, padding: same}"
FLIP, BOTH = "random_flip", "random_flip: horizontal_and_vertical"


def model_of(y, layers, augment, *overrides, source="{arrays: data.npz}"):
    np.savez("data.npz", x=IMAGES, y=y)
    text = (
        f"data: {{source: {source}, augment: [{augment}], batch_size: 20, validation: 0}}\nmodel: [{layers}]"
    )
    return lively_model(parse_experiment(text, "a.yaml", overrides))[0].loaded


def shifted(x, by, **padding):
    return np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], **padding)[:, 1 + by :, 1 + by :][
        :, : x.shape[1], : x.shape[2]
    ]


def mean_of_views(predict, x, flips, shifts=(0, -1, 1)):
    total = count = 0
    for axes, by in ((axes, by) for axes in flips for by in shifts):
        y = predict(shifted(np.flip(x, axes), by, mode="reflect"))
        weight = np.full_like(y, 0.5 if by else 1)
        if y.ndim == 4:
            y, weight = (np.flip(shifted(each, -by), axes) for each in (y, weight))
        total, count = total + y * weight, count + weight
    return total / count


@pytest.mark.parametrize(
    ("y", "layers", "augment", "flips", "shifts"),
    [
        (CLASSES, WHOLE, FLIP, [(), 2], (0, -1, 1)),
        (CLASSES, WHOLE, "", [()], (0, -1, 1)),
        (CLASSES, WHOLE, "random_flip: vertical", [(), 1], (0, -1, 1)),
        (MASKS, BY_PIXEL, BOTH, [(), 1, 2, (1, 2)], (0, -1, 1)),
        (IMAGES / 7, BY_PIXEL, FLIP, [(), 2], (0, -1, 1)),
        (NUMBERS, WHOLE, FLIP, [(), 2], (0,)),
        (NUMBERS, WHOLE, "random_crop: 1", [()], (0, -1, 1)),
    ],
)
def test_predictions_are_the_mean_over_the_views_that_suit_the_model(y, layers, augment, flips, shifts):
    model = model_of(y, layers, augment)
    expected = mean_of_views(Model(model).predict, IMAGES, flips, shifts)
    np.testing.assert_allclose(Model(model.with_tta()).predict(IMAGES), expected, atol=1e-4)


def test_masks_on_the_device(device_choice):
    model = model_of(MASKS, BY_PIXEL, FLIP)
    found = Model(load_model(model.path, device_choice).with_tta()).predict(IMAGES)
    np.testing.assert_allclose(found, mean_of_views(Model(model).predict, IMAGES, [(), 2]), atol=1e-4)


def test_a_final_softmax_comes_after_the_mean_and_eval_scores_that(torch):
    model = model_of(CLASSES, f"{WHOLE}, softmax", FLIP)
    train = load_splits(model)[0]["train"]
    x, y = train.inputs["input"][:], torch.tensor(train.targets["output"][:]).long()
    logits = torch.tensor(mean_of_views(lambda x: np.log(Model(model).predict(x)), x, [(), 2]))
    np.testing.assert_allclose(Model(model.with_tta()).predict(x), logits.softmax(1), atol=1e-5)
    expected = {
        "loss": torch.nn.functional.cross_entropy(logits, y),
        "accuracy": (logits.argmax(1) == y).float().mean(),
    }
    assert evaluate(model.with_tta(), "train").metrics == pytest.approx(
        {k: float(x) for k, x in expected.items()}, 1e-4
    )


def test_embeddings_keep_their_length():
    model = model_of(CLASSES, "flatten, dense: 4, l2_normalize", FLIP, "loss=triplet")
    mean = mean_of_views(Model(model).predict, IMAGES, [(), 2])
    expected = mean / np.linalg.norm(mean, axis=1, keepdims=True)
    np.testing.assert_allclose(Model(model.with_tta()).predict(IMAGES), expected, atol=1e-5)


def test_an_imported_model_with_channels_first_and_free_sizes():
    text = "(float[n,3,h,w] x) => (float[n,4,1,1] y) {c = Conv(x, k) r = Relu(c) y = GlobalMaxPool(r)}"
    onnx.save(parsed(text, k=(4, 3, 2, 2)), "a.onnx")
    model, x = load_model("a.onnx", "numpy"), draw(2, 6, 5, 3)
    expected = mean_of_views(lambda x: Model(model).predict(np.moveaxis(x, 3, 1))[..., 0, 0], x, [(), 2])
    found = Model(model.with_tta()).predict(np.moveaxis(x, 3, 1))
    np.testing.assert_allclose(found[..., 0, 0], expected, atol=1e-5)


def test_an_imported_models_maps_with_channels_first():
    text = "(float[n,3,6,5] x) => (float[n,4,6,5] y) {y = Conv<pads=[1,1,1,1]>(x, k)}"
    onnx.save(parsed(text, k=(4, 3, 3, 3)), "a.onnx")
    model, x = load_model("a.onnx", "numpy"), draw(2, 6, 5, 3)
    expected = mean_of_views(lambda x: np.moveaxis(Model(model).predict(x), 1, 3), x, [(), 2])
    np.testing.assert_allclose(np.moveaxis(Model(model.with_tta()).predict(x), 1, 3), expected, atol=1e-5)


@pytest.mark.slow
def test_the_commands_take_photos_and_say_what_they_average(cli):
    class_folders(Path("photos"))
    cli.fit("{image_folder: photos}", f"data.augment=[{FLIP}]", "optimizer.lr=1e-4", model=f"[{WHOLE}]")
    assert (
        "6 views of each image: mirrored left to right, shifted by a pixel" in cli("eval", "run", "--tta").out
    )
    plain, averaged, rounded = (
        cli.json("eval", "run", *x) for x in ([], ["--tta"], ["--tta", "--amp", "bf16"])
    )
    assert (plain["tta"], averaged["samples"]) == (None, plain["samples"])
    assert len({each["metrics"]["loss"] for each in (plain, averaged, rounded)}) == 3
    np.save("x.npy", [pixels := np.resize(IMAGES, (8, 8, 3)), pixels[:, ::-1]])
    for flags, are_alike in (([], False), (["--tta"], True)):
        cli("predict", "run", "x.npy", "-o", "y.npy", *flags)
        assert np.allclose(*np.load("y.npy"), atol=1e-5) == are_alike


@pytest.mark.slow
def test_of_a_table_only_the_photos_move_and_folds_score_their_own_rows(cli):
    rows = [f"{photo(Path(f'{n}.png'), (n * 12, 90, 0))},{n * 7 % 5 + 0.5},{'ab'[n % 2]}" for n in range(20)]
    Path("t.csv").write_text("\n".join(["photo,size,y", *rows]))
    layers = "[global_avg_pool: {input: photo}, concat: columns, dense: $outputs]"
    source = "{table: {path: t.csv, target: y, columns: {photo: {image: {size: 1}}}}}"
    cli.fit(source, "train.epochs=2", "data.validation={folds: 2}", model=layers)
    assert cli.json("eval", "run", "--tta")["metrics"] == pytest.approx(
        cli.json("eval", "run")["metrics"], 1e-5
    )


@pytest.mark.parametrize(
    ("source", "layers", "message"),
    [
        ("{arrays: data.npz}", WHOLE, "may be positions"),
        ("{random: {shape: [6], samples: 20}}", WHOLE, "takes none"),
        ("{table: {path: t.csv, target: y, ignore: [words]}}", WHOLE, "takes none"),
        ("{text: {path: t.csv, target: y, column: words}}", f"embedding: 4, {WHOLE}", "takes none"),
        (
            "{boxes: {path: boxes, size: 16}}",
            "conv2d: {filters: 4, kernel_size: 4, strides: 4}, predict_boxes: $outputs",
            "gives objects",
        ),
    ],
)
def test_where_it_makes_no_sense_it_is_refused(source, layers, message):
    Path("t.csv").write_text(
        "x,words,y\n" + "".join(f"{n / 7},see {n} cats,{'ab'[n % 2]}\n" for n in range(20))
    )
    export(Path("boxes"), scenes(), "{split}", "{split}/*.xml")
    with pytest.raises(InputError, match=message):
        model_of(NUMBERS, layers, "", source=source).with_tta()
