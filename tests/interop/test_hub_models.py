"""`pretrained` and `hf:NAME` as users meet them. tests/catalogue/test_pretrained.py has the arithmetic."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from tokenizers import Tokenizer

import cltrain
from cltrain.checkpoint.format import read_checkpoint
from cltrain.errors import InputError
from tests.hub_models import serving, write_model
from tests.nn.networks import network_of
from tests.photos import photo
from tests.training.runs import assert_same_run

TEXTS = [f"{'very ' * (n % 5)}{('good', 'bad')[n % 2]} film {'abcdefghij'[n // 2]}" for n in range(20)]
CONFIG = """\
data: {source: {text: {path: films.csv, target: mood}}, batch_size: 8, validation: 0.2}
model:
  - pretrained: {weights: bert, name: body}
  - global_avg_pool
  - dense: $outputs
optimizer: {adamw: {lr: 0.01}}
train: {epochs: 1}
"""
ON_PHOTOS = "data.source={image_folder: {path: photos, size: 32}}", "model.body.weights=resnet"


@pytest.fixture(autouse=True)
def files(cli):
    Path("net.yaml").write_text(CONFIG)
    Path("films.csv").write_text(
        "review,mood\n" + "".join(f"{x},{'yn'[n % 2]}\n" for n, x in enumerate(TEXTS))
    )
    Path("new.txt").write_text("bad film a\nGood film\n")
    write_model("bert", "bert")


@pytest.fixture
def photos():
    write_model("resnet", "resnet")
    for number in range(10):
        path = photo(Path(f"photos/{'ab'[number % 2]}/{number}.png"))
        noise = np.random.default_rng(number).integers(0, 256, (5, 6, 3), np.uint8)
        Image.fromarray(noise).resize((48, 40)).save(path)


def fit(cli, *overrides, out="run"):
    cli("fit", "net.yaml", *overrides, "--out", out)
    return read_checkpoint(Path(out, "last.h5"))


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def test_a_run_needs_no_file_of_the_model(cli):
    fit(cli, "train.epochs=2", out="unbroken")
    text = fit(cli).schema.features["review"]
    assert text.encode(np.array(["Good films", "?"], object))[:, :5].tolist() == [
        [3, 17, 19, 16, 4],
        [3, 2, 4, 0, 0],
    ]
    shutil.rmtree("bert")
    fit(cli, "train.epochs=2", "--resume")
    assert_same_run(Path("run"), Path("unbroken"))
    assert len(cli.rows("predict", "run", "new.txt")) == 2
    cli("eval", "run")
    assert fit(cli, "train.init_from=run", out="further").schema.features["review"] == text


def test_onnx_takes_ids_and_a_mask_from_the_tokenizer_beside_it(cli):
    fit(cli)
    cli("export", "run")
    assert {each.domain for each in onnx.load("run/model.onnx").graph.node} == {""}
    texts = ["good", "very " * 40, ""]
    encoded = Tokenizer.from_file("run/tokenizer.json").encode_batch(texts)
    feed = {"input_ids": [x.ids for x in encoded], "attention_mask": [x.attention_mask for x in encoded]}
    found = onnxruntime.InferenceSession("run/model.onnx").run(["output"], feed)[0]
    np.testing.assert_allclose(found, cltrain.load("run", device="numpy").predict(texts), atol=1e-5)


@pytest.mark.slow
def test_a_text_among_other_columns(cli):
    Path("films.csv").write_text(
        "review,year,mood\n" + "".join(f"{x},{n % 7}.5,{'yn'[n % 2]}\n" for n, x in enumerate(TEXTS))
    )
    source = "data.source={table: {path: films.csv, target: mood, columns: {review: text}}}"
    assert "name that as its 'input'" in cli("check", "net.yaml", source, status=2).err
    model = "model=[pretrained: {weights: bert, input: review}, take: 0, concat: columns, dense: $outputs]"
    assert not any(fit(cli, source, model).schema.transforms.values())
    cli("export", "run")
    assert {x.name for x in onnx.load("run/model.onnx").graph.input} == {
        "year",
        "review_input_ids",
        "review_attention_mask",
    }


@pytest.mark.slow
@pytest.mark.parametrize("trainable", ["false", "{from_epoch: 3}"])
def test_frozen_features_are_computed_once_and_change_nothing(cli, monkeypatch, trainable):
    overrides = f"model.body.trainable={trainable}", "train.epochs=3"
    once = cli.json("fit", "net.yaml", *overrides, "--out", "once")
    fit(cli, overrides[0], out="resumed")
    resumed = fit(cli, *overrides, "--resume", out="resumed").weights
    monkeypatch.setattr("cltrain.training.frozen._MOST_BYTES", 0)
    each_time = cli.json("fit", "net.yaml", *overrides, "--out", "run")
    assert "features" in once["stages"] and "features" not in each_time["stages"]
    assert once["metrics"] == pytest.approx(each_time["metrics"], abs=1e-4)
    np.testing.assert_allclose(
        resumed["dense_1/kernel"], read_checkpoint(Path("run/last.h5")).weights["dense_1/kernel"], atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(("augment", "is_once"), [("[]", True), ("[random_flip]", False)])
def test_photos_get_their_statistics_and_augmented_ones_no_stored_features(cli, photos, augment, is_once):
    overrides = *ON_PHOTOS, "model.body.trainable=false", "train.epochs=2", f"data.augment={augment}"
    assert ("features" in cli.json("fit", "net.yaml", *overrides, "--out", "run")["stages"]) == is_once
    assert read_checkpoint(Path("run/last.h5")).schema.transforms["input"][-1].std == (0.2, 0.25, 0.3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bert", "resnet", "dinov2"])
def test_lora_trains_only_adapters_and_equals_the_merged_model(cli, photos, kind):
    write_model("dinov2", "dinov2")
    overrides = () if kind == "bert" else (ON_PHOTOS[0], f"model.body.weights={kind}")
    before = fit(cli, *overrides, "model.body.trainable=false", out="frozen").weights
    overrides += ("model.body.lora=2", "train.epochs=2")
    after = fit(cli, *overrides).weights
    assert all(np.array_equal(x, after[name]) for name, x in before.items() if name.startswith("body"))
    adapters = [x for name, x in after.items() if name.endswith("_lora_b")]
    assert len(adapters) >= 6 and all(each.any() for each in adapters)
    merged = "model.body.lora=null", "model.body.trainable=false", "train.init_from=run", "optimizer.lr=1e-12"
    fit(cli, *overrides, *merged, out="merged")
    cli("export", "run")  # Which checks the file against the model.
    cli("export", "run", "-o", "whole.h5")
    for model in ("run", "merged", "whole.h5"):
        cli("predict", model, "new.txt" if kind == "bert" else "photos", "-o", f"{model}.npy")
        np.testing.assert_allclose(np.load(f"{model}.npy"), np.load("run.npy"), atol=1e-5)


def test_the_stages(photos):
    for body in ("pretrained: {weights: resnet, name: body}", "resnet18: {name: body}"):
        stages = [f"identity: {{input: body.stage{n}}}" for n in (1, 2, 3, 4)]
        network = network_of(f"model: [{body}, {', '.join(stages)}]", (64, 96, 3))
        assert [row.shape[:2] for row in network.layers[-4:]] == [(16, 24), (8, 12), (4, 6), (2, 3)]
    early = network_of(
        "model: [pretrained: {weights: resnet, name: b}, dense: {units: 1, input: b.stage1}]", (32, 32, 3)
    )
    assert not any("layer2" in name for name in early.trainable_in(1))
    assert network_of("model: [unet: {encoder: resnet, filters: 2}]", (37, 50, 3)).output_shapes[
        "output"
    ] == (37, 50, 2)


@pytest.mark.slow
def test_inner_layers_may_stay_frozen(cli):
    whole = cli.json("check", "net.yaml")["trainable_parameters"]
    assert (
        cli.json("check", "net.yaml", "model.body.frozen=[embeddings.words]")["trainable_parameters"]
        == whole - 20 * 8
    )
    assert (
        "Did you mean 'embeddings.words'"
        in cli("check", "net.yaml", "model.body.frozen=[embeddings.word]", status=2).err
    )


def test_photos_are_resized_and_cropped_as_transformers_does(photos):
    model, path = cltrain.load("hf:resnet").loaded, Path("photos/a/0.png")
    expected = Image.open(path).resize((43, 36), Image.Resampling.BICUBIC).crop((5, 2, 37, 34))
    found = next(model.reader.read_chunks([path], model.schema)).inputs["input"][0]
    assert abs(found.astype(int) - np.asarray(expected)).max() <= 1


@pytest.mark.slow
def test_the_sources_filter_is_stored_with_the_run(cli, photos):
    fit(cli, *ON_PHOTOS, "data.source.interpolation=bicubic")
    model, path = cltrain.load("run").loaded, Path("photos/a/0.png")
    found = next(model.reader.read_chunks([path], model.schema)).inputs["input"][0]
    np.testing.assert_array_equal(found, Image.open(path).resize((32, 32), Image.Resampling.BICUBIC))


@pytest.mark.slow
def test_the_run_records_the_commit_and_the_cache_serves_offline(cli, monkeypatch, tmp_path):
    with serving({x.name: x.read_bytes() for x in Path("bert").iterdir()}, monkeypatch, tmp_path) as asked:
        cli("check", "net.yaml", "model.body.weights=us/small")
        assert not any("safetensors" in each for each in asked)
        fit(cli, "model.body.weights=us/small")
        assert f"us/small@{'0' * 40}" in Path("run/config.yaml").read_text()
        assert (
            "'us/small@v9'. Check the spelling"
            in cli("check", "net.yaml", "model.body.weights=us/small@v9", status=2).err
        )
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        fit(cli, "train.epochs=2", "--resume")
        cli("fit", "run/config.yaml", "--out", "again")
        assert "HF_HUB_OFFLINE" in cli("predict", "hf:us/other", "new.txt", status=1).err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "t5"}, "is of the kind 't5'. The known families are: BERT, DistilBERT"),
        ({"position_embedding_type": "relative_key"}, "its 'position_embedding_type' is 'relative_key'"),
        ({"num_hidden_layers": 2}, "16 missing: encoder.layer.1."),
        ({"intermediate_size": 6}, "is (12, 8), not (6, 8)"),
        ({"num_hidden_layers": 10**9}, "its 'num_hidden_layers' is 1000000000"),
    ],
)
def test_a_model_that_cannot_be_built(cli, changes, message):
    edit("bert/config.json", **changes)
    assert "net.yaml:3: model[0] pretrained.weights: " in cli("check", "net.yaml", status=2).err
    assert message in cli.err
    assert message in cli("predict", "hf:bert", "new.txt", status=2).err


def test_other_mistakes(cli, photos):
    assert "it reads images" in cli("check", "net.yaml", ON_PHOTOS[1], status=2).err
    assert "it reads text" in cli("check", "net.yaml", ON_PHOTOS[0], status=2).err
    assert "takes up to 18 tokens" in cli("check", "net.yaml", "data.source.length=19", status=2).err
    Path("bert/model.safetensors").unlink()
    Path("bert/pytorch_model.bin").write_bytes(b"PK\x03\x04" + bytes(64))
    assert "a pickle" in cli("check", "net.yaml", status=2).err
    edit("bert/config.json", architectures=["BertForQuestionAnswering"])
    with pytest.raises(InputError, match="has a head for QuestionAnswering"):
        cltrain.load("hf:bert")


def test_an_encoder_is_pooled_as_its_files_say():
    first = cltrain.load("hf:bert", device="numpy").predict(TEXTS[:3])
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2": "Normalize"}
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()]
    Path("bert/modules.json").write_text(json.dumps(modules))
    Path("bert/1_Pooling").mkdir()
    found = {}
    for mode in ("cls_token", "mean_tokens"):
        Path("bert/1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))
        found[mode] = cltrain.load("hf:bert", device="numpy").predict(TEXTS[:3])
    np.testing.assert_allclose(
        found["cls_token"], first / np.linalg.norm(first, axis=1, keepdims=True), atol=1e-6
    )
    assert not np.allclose(*found.values(), atol=0.01)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,Review\n1,good film\n2,bad\n", 2),
        ("text,remark\ngood,a very bad film\n", 1),
        ("".join(f"{'yn'[n % 2]},{text}\n" for n, text in enumerate(TEXTS)), 20),
        ("id,review\n1,\n2,\n", "none of id, review holds sentences"),
        ("a very good film\na bad film\n", "may be a header or a text"),
    ],
    ids=["wordiest", "named", "headerless", "empty", "ambiguous"],
)
def test_which_column_holds_the_texts(cli, content, expected):
    Path("new.csv").write_text(content)
    if isinstance(expected, str):
        assert expected in cli("predict", "hf:bert", "new.csv", status=2).err
    else:
        model, first = (
            cltrain.load("hf:bert", device="numpy"),
            "good" if expected == 1 else "good film" if expected == 2 else TEXTS[0],
        )
        cli("predict", "hf:bert", "new.csv", "-o", "found.npy")
        found = np.load("found.npy")
        assert len(found) == expected
        np.testing.assert_allclose(found[:1], model.predict([first]), atol=1e-5)


def test_a_saved_gallery_of_texts(cli):
    cli("predict", "hf:bert", "films.csv", "-o", "gallery.npz")
    saved, anew = (
        cli.rows("predict", "hf:bert", "new.txt", "--gallery", x) for x in ("gallery.npz", "films.csv")
    )
    assert saved == anew
    assert len(saved) == 10
    Path("new.txt").write_text(TEXTS[4])
    assert (
        cli.rows("predict", "hf:bert", "new.txt", "--gallery", "gallery.npz")[0]["neighbour"] == "films.csv:6"
    )
    assert 0 <= cli.json("eval", "hf:bert", "--data", "films.csv")["metrics"]["recall_at_1"] <= 1
    fit(cli, "data.task=embedding")
    assert (
        "made by another model" in cli("predict", "run", "new.txt", "--gallery", "gallery.npz", status=2).err
    )


@pytest.mark.slow
def test_a_saved_gallery_of_photos(cli, photos):
    cli("predict", "hf:resnet", "photos", "-o", "gallery.npz")
    [row] = cli.rows("predict", "hf:resnet", "photos/b/3.png", "--gallery", "gallery.npz", "--top", 1)
    assert Path(row["neighbour"]) == Path("photos/b/3.png")
    assert cli.json("eval", "hf:resnet", "--data", "photos")["samples"] == 10
    cli("export", "hf:resnet", "--raw-images")  # Which checks its resizing against predict's.
    cli("export", "hf:resnet", "--format", "h5")
    assert cli.rows("predict", "resnet.h5", "photos/b/3.png", "--gallery", "gallery.npz", "--top", 1) == [row]
