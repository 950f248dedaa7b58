"""Each family of `pretrained`, tiny and random: outputs, gradients and heads, against its own library."""

import json
from pathlib import Path

import numpy as np
import pytest

import cltrain
from cltrain.engine import grad
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.interop.huggingface.families import family_of
from cltrain.interop.huggingface.hub import Repository
from cltrain.nn.building.tracing import Mode
from tests.catalogue.running import assert_close
from tests.hub_models import CONFIGS, PIXELS, WORDS, body_of, save_tiny, shaken

pytestmark = pytest.mark.slow
COVERS = {"layer": ["pretrained"]}
RANDOM = np.random.default_rng(0)
IDS, MASK = RANDOM.integers(5, len(WORDS), (3, 7)), np.arange(7) < np.array([[7], [4], [2]])
IMAGES = RANDOM.normal(size=(3, 64, 96, 3)).astype("f4")
TIMM = {
    "resnet18": {},
    "resnext50_32x4d": {"layers": (1, 2, 1, 1), "cardinality": 2},
    "convnext_atto": {"dims": (4, 8, 12, 16), "depths": (1, 2, 1, 1)},
    "efficientnet_b0": {},
    "tf_efficientnet_b0": {},
    "mobilenetv3_small_100": {},
    "mobilenetv3_large_075": {},
}


@pytest.fixture
def transformers(torch):
    return pytest.importorskip("transformers")


def assert_same_step(torch, folder, model, run, x, tolerance=1e-4):
    """`run` gives the peer's output, channels-last. Batch norm uses the batch's statistics in both."""
    from safetensors.torch import save_file

    is_text = x.dtype.kind == "i"
    network, weights = body_of(folder, x.shape[1:], is_text)
    real = MASK[..., None] if is_text else 1
    held, given = (
        {k: placeholder(k, v.shape) for k, v in weights.items()},
        {"input": placeholder("x", x.shape, network.inputs["input"].dtype)},
    )
    found = evaluate(network.forward(held, given).outputs, {"x": x, **weights})["output"]
    assert_close(found * real, run().detach().numpy() * real, "output", 1e-4)

    factors = (RANDOM.normal(size=found.shape) * real).astype("f4")
    output = network.forward(held, given, Mode(training=True)).outputs["output"]
    names = network.trainable_in(1)
    slopes = dict(zip(names, grad((output * factors).sum(), [held[name] for name in names]), strict=True))
    found = evaluate(slopes, {"x": x, **weights})
    model.train()
    (run() * torch.tensor(factors)).sum().backward()
    for each in model.parameters():  # Saved as a model, the gradients are read into our names and layouts.
        each.data = torch.zeros_like(each) if each.grad is None else each.grad
    if hasattr(model, "save_pretrained"):
        model.save_pretrained(folder)
    else:
        save_file({k: v.contiguous() for k, v in model.state_dict().items()}, folder / "model.safetensors")
    expected = body_of(folder, x.shape[1:], is_text)[1]
    largest = max(abs(expected[name]).max() for name in names)
    for name in names:
        np.testing.assert_allclose(
            found[name], expected[name], rtol=0, atol=tolerance * largest, err_msg=name
        )


@pytest.mark.parametrize("kind", CONFIGS)
def test_the_body_follows_transformers(torch, transformers, tmp_path, kind):
    model = save_tiny(kind, tmp_path)
    if "vocab_size" in CONFIGS[kind]:
        given = {"input_ids": torch.tensor(np.where(MASK, IDS, model.config.pad_token_id))}
        given["attention_mask"], x = torch.tensor(MASK * 1), ((IDS + 1) * MASK).astype("i4")
    else:
        # Contiguous, since PyTorch 2.13 crashes in the gradient of some channels-last convolutions.
        given, x = {"pixel_values": torch.tensor(IMAGES).permute(0, 3, 1, 2).contiguous()}, IMAGES
        given |= {"interpolate_pos_encoding": True} if kind == "vit" else {}

    def run():
        y = model(**given).last_hidden_state
        return y.permute(0, 2, 3, 1) if y.ndim == 4 else y

    assert_same_step(torch, tmp_path, model, run, x)


@pytest.mark.parametrize("kind", CONFIGS)
def test_the_classifier_follows_transformers_and_exports(torch, transformers, tmp_path, kind):
    import onnxruntime

    model = save_tiny(kind, tmp_path, head=True, num_labels=3)
    ours = cltrain.load(f"hf:{tmp_path}", device="numpy")
    if "vocab_size" in CONFIGS[kind]:
        raw, ids = ["Very good films", "bad"], np.array([[2, 19, 16, 18, 15, 3], [2, 17, 3, 0, 0, 0]])
        feed = {
            "input_ids": np.where(ids, ids, model.config.pad_token_id),
            "attention_mask": np.minimum(ids, 1),
        }
        expected = model(**{name: torch.tensor(each) for name, each in feed.items()}).logits
    else:
        raw = RANDOM.integers(0, 256, (2, 32, 32, 3), np.uint8)
        pixels, feed = (raw / 255 - PIXELS["image_mean"]) / PIXELS["image_std"], {"input": raw.astype("f4")}
        expected = model(torch.tensor(pixels).float().permute(0, 3, 1, 2)).logits
    assert_close(ours.predict(raw), expected, "predict", 1e-4)
    session = onnxruntime.InferenceSession(ours.export(tmp_path / "model.onnx"))
    assert_close(session.run(["output"], feed)[0], expected, "ONNX", 1e-4)


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ({"id2label": {0: "sad", 1: "glad"}}, {"prediction", "probability"}),
        ({"num_labels": 1}, {"score"}),
        ({"num_labels": 3, "problem_type": "multi_label_classification"}, {"prediction"}),
    ],
)
def test_a_heads_kind_and_labels_come_with_it(transformers, cli, options, row):
    save_tiny("bert", "model", head=True, **options)
    Path("new.csv").write_text("id,review,mood\n1,very good film,1\n2,a bad film,0\n3,a bad film,1\n")
    found = cli.rows("predict", "hf:model", "new.csv")
    assert len(found) == 3 and set(found[0]) >= row
    if "problem_type" in options:
        assert cltrain.load("hf:model").loaded.pipeline.tasks["output"].type_name == "multi_label"
    if "id2label" in options:
        said = [each["prediction"] for each in found]
        Path("new.csv").write_text("review,mood\nvery good film,1\na bad film,0\na bad film,1\n")
        accuracy = cli.json("eval", "hf:model", "--data", "new.csv")["metrics"]["accuracy"]
        assert accuracy == pytest.approx(np.mean(np.array(said) == ["glad", "sad", "glad"]))


@pytest.mark.parametrize("name", TIMM)
def test_it_follows_timm(torch, tmp_path, name):
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=3, **TIMM[name])
    for each in model.modules():  # Without statistics that fit, a deep random network gives constants.
        each.momentum = 1.0
    about = model.pretrained_cfg = model.pretrained_cfg | {"input_size": (3, 64, 96)}
    raw = RANDOM.integers(0, 256, IMAGES.shape, np.uint8)
    x = torch.tensor((raw / 255 - about["mean"]) / about["std"]).float().permute(0, 3, 1, 2)
    shaken(model).train()(x)
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    expected = model.eval()(x)
    assert_close(cltrain.load(f"hf:{tmp_path}", device="numpy").predict(raw), expected, "head", 1e-4)
    shapes = {row.name: row.shape for row in body_of(tmp_path, (64, 96, 3), False)[0].layers}
    stages = timm.create_model(name, features_only=True, **TIMM[name])(x)[-4:]
    for layer, stage in zip(family_of(Repository(tmp_path)).stages(), stages, strict=True):
        last = [shape for key, shape in shapes.items() if key.startswith(f"body.{layer}.")][-1]
        assert last == (*stage.shape[2:], stage.shape[1])
    assert_same_step(
        torch,
        tmp_path,
        model,
        lambda: model.forward_features(x).permute(0, 2, 3, 1),
        x.permute(0, 2, 3, 1).numpy(),
        2e-3,
    )


def test_shards_of_bfloat16(torch, transformers, tmp_path):
    model = save_tiny("bert", tmp_path / "whole").to(torch.bfloat16)
    model.save_pretrained(tmp_path / "shards", max_shard_size=1000)
    model.float().save_pretrained(tmp_path / "whole")
    assert (
        len(
            set(
                json.loads(Path(tmp_path, "shards/model.safetensors.index.json").read_text())[
                    "weight_map"
                ].values()
            )
        )
        > 2
    )
    np.testing.assert_equal(*(body_of(tmp_path / name, (4,), True)[1] for name in ("shards", "whole")))
