"""Augmentations inside the training step. tests/catalogue checks their arithmetic."""

import numpy as np
import pytest

from cltrain.data.augment import apply_augmentations
from cltrain.engine import one_hot, open_device
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.reference.interpreter import evaluate
from cltrain.engine.tracing import with_precision
from cltrain.errors import InputError
from cltrain.experiment.config import load_experiment, parse_experiment
from tests.catalogue.running import run
from tests.engine.bench_plans import BENCH, CPU, H100, PORTABLE_GPU
from tests.tiny import fit, prepare_step

IMAGES = np.random.default_rng(0).integers(256, size=(40, 8, 6, 3), dtype=np.uint8)
CLASSES, MASKS = np.arange(40) % 3, IMAGES[..., 0] // 86
PER_SAMPLE = (
    "random_flip, random_crop: 2, random_resized_crop, random_rotation, random_affine: {shear: 9}, "
    "color_jitter: {contrast: 0.3, hue: 0.1}, cutout: 3, random_erasing, gaussian_noise"
)
PER_PIXEL = "model=[conv2d: {filters: $outputs, kernel_size: 1}]"
CONFIG = """\
device: numpy
data: {source: {arrays: %s}, batch_size: 8, validation: 0.2, transforms: [to_float], augment: [%s]}
model: [flatten, dense: $outputs]
train: {epochs: 1}
"""


@pytest.fixture
def experiment(tmp_path):
    def make(augment, *overrides, x=IMAGES, y=CLASSES):
        np.savez(tmp_path / "data.npz", x=x, y=y)
        return parse_experiment(CONFIG % (tmp_path / "data.npz", augment), "mine.yaml", overrides)

    return make


def computed(step, function):
    return evaluate(function(step.state.tensors), {name: step.state[name] for name in step.state})


def test_draws_follow_the_seed_the_step_and_the_position_in_the_step(experiment):
    dataset = prepare_step(experiment(PER_SAMPLE)).plan.dataset

    def augmented(count, keys, first_sample=0):
        def function(tensors):
            batch, seed, step = (tensors["x"], tensors["x"]), tensors["keys"][0], tensors["keys"][1]
            samples = apply_augmentations(
                dataset.augmentations["input"], dataset.schema.describe(), batch, [seed, step], first_sample
            )
            return {"x": samples.inputs}

        return run(open_device("numpy"), function, {"x": IMAGES[[0] * count], "keys": keys})["x"]

    whole = augmented(8, [1, 2])
    np.testing.assert_array_equal(augmented(3, [1, 2], first_sample=5), whole[5:])
    drawn = np.concatenate([whole, augmented(8, [1, 3]), augmented(8, [2, 2])])
    assert len(np.unique(drawn, axis=0)) == 24


def test_a_crop_takes_every_shift_equally_often_whatever_the_flip(experiment):
    dataset = prepare_step(experiment("random_flip, random_crop: 1")).plan.dataset

    def function(tensors):
        return {
            "x": apply_augmentations(
                dataset.augmentations["input"], dataset.schema.describe(), (tensors["x"],) * 2, [0]
            ).inputs
        }

    images = run(open_device("numpy"), function, {"x": IMAGES[[0] * 5400]})["x"]
    _, counts = np.unique(images, axis=0, return_counts=True)
    assert len(counts) == 18
    assert abs(counts - 300).max() < 60


@pytest.mark.parametrize(
    ("mode", "turns", "override"),
    [("horizontal", 2, "data.stream=true"), ("horizontal_and_vertical", 4, "train.accumulate=2")],
)
def test_alternating_flips_show_each_mirror_image_in_turn(experiment, mode, turns, override):
    flip = f"random_flip: {{mode: {mode}, alternate: true}}"
    step = prepare_step(experiment(flip, override, "data.validation=0", "train.epochs=8"))
    mirrors = np.stack([np.flip(IMAGES, axes) for axes in ((), 2, 1, (1, 2))], 1).reshape(160, -1)
    seen, batches = np.full((2 * turns, 40), -1), step.plan.epochs.batches

    def inputs(tensors):
        return {"x": step.backward({}, tensors).forward.inputs["input"]}

    for number in range(len(seen) * batches):
        step.feed.use_order(step.feed.order(number // batches))
        step.feed.advance()
        step.state["step"], step.state["accumulated/batches"] = divmod(number, step.plan.accumulate)
        for image in (computed(step, inputs)["x"] * 255).round().reshape(8, -1):
            row, mirror = divmod((mirrors == image).all(1).argmax(), 4)
            seen[number // batches, row] = mirror
    starts = np.where(seen < 0, -1, (seen - np.arange(len(seen))[:, None]) % turns)
    assert ((starts == starts.max(0)) | (seen < 0)).all()
    assert np.bincount(starts.max(0), minlength=turns).min() > 20 / turns


def test_alternating_flips_have_no_chance(experiment):
    with pytest.raises(InputError, match="half of the epochs"):
        experiment("random_flip: {alternate: true, p: 0.3}")


def test_evaluation_is_not_augmented(experiment):
    steps = [prepare_step(experiment(augment)) for augment in ("", f"{PER_SAMPLE}, mixup")]
    plain, augmented = (s.compile_validation()() for s in steps)
    assert plain == augmented
    plain, augmented = (
        computed(s, lambda tensors, s=s: {"loss": s.backward({}, tensors).loss}) for s in steps
    )
    assert plain != augmented


def test_the_loss_of_a_mix_is_pytorchs_on_soft_targets(experiment, torch):
    step = prepare_step(experiment("mixup: 1, cutmix", "loss={cross_entropy: {label_smoothing: 0.1}}"))

    def function(tensors):
        backward = step.backward({}, tensors)
        soft = sum(one_hot(part.target, 3) * part.weight[:, None] for part in backward.batches["output"])
        return {"loss": backward.loss, "output": backward.batches["output"][0].output, "soft": soft}

    found = {name: torch.tensor(value) for name, value in computed(step, function).items()}
    assert found["soft"].sum(1).tolist() == pytest.approx([1] * 8)
    assert found["soft"].max(1).values.min() < 0.7
    expected = torch.nn.functional.cross_entropy(found["output"], found["soft"], label_smoothing=0.1)
    assert found["loss"].item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("y", "overrides"),
    [
        (CLASSES, ["loss=hinge", "metrics=[f1, auc]"]),
        (np.eye(3)[CLASSES] * 0.7 + 0.1, []),
        (IMAGES[:, 0, 0] // 128, []),
        (CLASSES * 1.5, []),
        (MASKS, [PER_PIXEL, "loss=[cross_entropy: {ignore: 1}, dice]"]),
        (MASKS * 0.3, [PER_PIXEL]),
        (CLASSES, [PER_PIXEL, "data.target=input"]),
    ],
    ids=["classes", "soft", "labels", "values", "masks", "depths", "input"],
)
def test_all_of_them_train_every_kind_of_target(experiment, tmp_path, y, overrides):
    result = fit(experiment(f"mixup, {PER_SAMPLE}, cutmix, mixup", *overrides, y=y), tmp_path / "run")
    assert np.isfinite(list(result.metrics.values())).all()
    assert len(load_experiment(result.run / "config.yaml").data.augment) == 12


def test_a_long_list_runs_on_the_device_as_on_numpy(experiment, device):
    config = experiment(f"{PER_SAMPLE}, cutmix", PER_PIXEL, "amp=off", y=MASKS)
    steps = prepare_step(config), prepare_step(config, device)
    for step in steps:
        step.compile()()
    assert steps[1].totals.read() == pytest.approx(steps[0].totals.read(), rel=1e-4)


@pytest.mark.parametrize(("amp", "target"), [("bf16", H100), ("off", PORTABLE_GPU), ("off", CPU)])
def test_crop_and_flip_cost_at_most_one_launch(amp, target):
    def launches(augment):
        step = prepare_step(load_experiment(BENCH / "cnn.yaml", [f"data.augment={augment}", "device=numpy"]))
        return len(make_plan(with_precision(step.function({}, step.state.tensors), amp), target).launches)

    assert launches("[random_flip, random_crop: 4]") <= launches("[]") + 1


@pytest.mark.parametrize(
    ("augment", "overrides", "data", "message"),
    [
        ("RandomHorizontalFlip", [], {}, "Did you mean 'random_flip'"),
        ("random_crop: 32", [], {}, "less than the image's shorter side, 6"),
        ("random_crop: {size: 6}", [], {}, "give only 'padding'"),
        ("random_resized_crop: [1, 0.5]", [], {}, "the lower number first"),
        ("random_affine", [], {}, "would change nothing"),
        ("color_jitter", [], {}, "would change nothing"),
        ("cutout: 16", [], {}, "at most the image's side, 8"),
        ("gaussian_noise: 25", [], {}, "write 0.098"),
        ("color_jitter: {hue: 0.1}", [], {"x": IMAGES[..., :1]}, "3 channels, found 1"),
        ("color_jitter: 0.1", [], {"x": IMAGES - 1.0}, "from 0 to 255, found -1 to 254"),
        ("random_flip", [], {"x": IMAGES.reshape(40, -1)}, r"found \(batch, 144\)"),
        ("random_flip", [], {"y": IMAGES[:, :4, :3] / 7}, "one for each of the 8 x 6 pixels"),
        ("mixup", ["loss=triplet"], {}, "triplet needs one class for each sample"),
        ("cutmix", ["data.batch_size=1"], {}, "which has only one"),
        (
            "gaussian_noise",
            ["data.transforms=[]", "model=[embedding: {input_dim: 256, output_dim: 2}, flatten, dense: 3]"],
            {"x": IMAGES[:, 0, 0]},
            "reads the inputs as ids",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_its_line(experiment, augment, overrides, data, message):
    with pytest.raises(InputError, match=rf"mine.yaml:2: data.augment\[0\].*{message}"):
        prepare_step(experiment(augment, *overrides, **data))


def test_a_table_is_not_augmented(experiment):
    with pytest.raises(InputError, match="would garble a table"):
        prepare_step(experiment("mixup", "data.source=penguins", "data.transforms=null"))
