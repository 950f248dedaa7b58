"""Each recipe runs for a few steps on stand-in data, by way of the scripts that measure it."""

import gzip
import json
import lzma
import re
import tarfile

import numpy as np
import pytest

from cltrain.data.sources.mnist import FASHION_CHECKSUMS, FashionMnistSample
from cltrain.data.splits import Split
from tests.benchmarks import cifar10_fast, recipes, time_to_accuracy
from tests.benchmarks.recipe_trials import TRIALS, recall_at_1
from tests.boxes import export, scenes
from tests.data.sources.test_fashion_mnist import idx
from tests.hub_models import write_model
from tests.language import save_language_model, sentences
from tests.photos import save, scene

SHORT = ["--device", "numpy", "--set", "data.batch_size=4", "train.max_steps=2"]


@pytest.fixture(scope="module")
def data(tmp_path_factory, torch):
    from safetensors.torch import save_file

    from tests.peers.resnets import resnet

    folder, generator = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    splits = FashionMnistSample().load(0)[1]
    parts = (
        Split(splits[name].inputs[:n], splits[name].targets[:n]) for name, n in (("train", 200), ("test", 20))
    )
    arrays = [array for part in parts for array in (part.inputs[..., 0], part.targets.astype(np.uint8))]
    (folder / "fashion-mnist").mkdir()
    for name, array in zip(FASHION_CHECKSUMS, arrays, strict=True):
        (folder / "fashion-mnist" / name).write_bytes(gzip.compress(idx(array)))
    for split, count in (("train", 20), ("test", 2)):
        for number in range(count):
            pixels = generator.integers(256, size=(32, 32, 3), dtype=np.uint8)
            save(folder / "photos" / split / f"class{number % 2}" / f"{number}.jpg", pixels)
    with tarfile.open(folder / "cifar10-jpeg.tar.xz", "w:xz") as archive:
        archive.add(folder / "photos", "cifar10-jpeg")
    for split in ("train", "test"):
        for number in range(8):
            scene(folder / "roads" / split, f"{split}{number}", (32, 32), (number % 2, 11))
    with tarfile.open(folder / "camvid.tar.xz", "w:xz") as archive:
        archive.add(folder / "roads", "camvid")
    save_file(resnet("resnet18").state_dict(), folder / "resnet18.safetensors")
    with tarfile.open(folder / "bccd.tar.xz", "w:xz") as archive:
        archive.add(export(folder / "boxes", scenes(), "{split}", "{split}/*.xml"), "bccd")
    write_model("resnet", folder / "resnet18")
    save_language_model(folder / "smollm2", "llama", max_position_embeddings=256)
    (folder / "shakespeare.txt.xz").write_bytes(lzma.compress("\n".join(sentences(400)).encode()))
    houses = (f"{n % 7 or ''},{'AB'[n % 2]},{1000.5 * generator.random()}\n" for n in range(40))
    (folder / "california-housing.csv").write_text("rooms,place,median_house_value\n" + "".join(houses))
    messages = (f"ham\tsee you at {n}, then\nspam\tcall {n} to win a prize\n" for n in range(20))
    (folder / "sms-spam.tsv").write_text("".join(messages))
    return folder


def test_each_recipe_opens_with_its_command_and_has_a_trial_and_a_row_in_the_docs():
    page = (recipes.ROOT / "docs" / "recipes.md").read_text(encoding="utf-8")
    assert {path.stem for path in recipes.RECIPES.glob("*.yaml")} == set(TRIALS)
    for name in TRIALS:
        text = (recipes.RECIPES / f"{name}.yaml").read_text(encoding="utf-8")
        assert re.match(rf"# .+\.\n#   cltrain fit recipes/{name}\.yaml", text)
        assert f"(../recipes/{name}.yaml)" in page


def test_a_recorded_result_replaces_the_earlier_one(tmp_path, monkeypatch):
    monkeypatch.setattr(recipes, "RECIPES", tmp_path)
    (tmp_path / "a.yaml").write_text("# A.\n# Measured on x: 1.\n# Training took 1 s.\ndata:\n# Later.\n")
    recipes.record({"a": "# Measured on x: 2.\n# Training took 2 s."})
    expected = "# A.\n# Measured on x: 2.\n# Training took 2 s.\ndata:\n# Later.\n"
    assert (tmp_path / "a.yaml").read_text() == expected


def test_no_point_is_its_own_neighbour():
    assert recall_at_1(np.array([[0], [1], [5], [7]]), np.array([0, 0, 1, 2])) == 0.5


@pytest.mark.slow
def test_every_recipe_trains_and_is_scored(data, tmp_path, monkeypatch):
    monkeypatch.setenv("CLTRAIN_CACHE_DIR", str(tmp_path / "cache"))
    out = tmp_path / "results.json"
    assert recipes.main([str(data), "--work", str(tmp_path), "--out", str(out), *SHORT]) == 0
    results = json.loads(out.read_text())
    assert set(results) == set(TRIALS)
    assert [name for name, lines in results.items() if "nan" in lines.split(": ")[1]] == []


@pytest.mark.slow
def test_both_sides_of_time_to_accuracy_train(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CLTRAIN_CACHE_DIR", str(tmp_path / "cache"))
    flags = [
        "--work",
        str(tmp_path),
        "--target",
        "0",
        *SHORT[:-1],
        "train.epochs=1",
        "scheduler.warmup_epochs=0",
    ]
    assert time_to_accuracy.main([str(data), *flags]) == 0
    assert re.findall(r"^(\w+): 0% after .* in epoch 1;", capsys.readouterr().out, re.M) == [
        "cltrain",
        "pytorch",
    ]


@pytest.mark.slow
def test_cifar10_fast_is_timed_by_seed_and_as_whole_commands(data, tmp_path, capsys, image_cache):
    narrow = [f"model.{stage}.filters=4" for stage in (1, 2, 3)]
    cifar10_fast.main([str(data), "--work", str(tmp_path), "--seeds", "2", *SHORT, *narrow])
    assert re.findall(r"^\w+", capsys.readouterr().out, re.M) == ["fit", "eval", "seed", "seed", "Over"]


def test_pytorchs_resnet9_is_the_recipes(torch):
    from cltrain.experiment.config import load_experiment
    from cltrain.training.plan import plan_run
    from tests.peers.cifar10_recipe import resnet9
    from tests.peers.pair import match_weights

    noise = ["data.source={random: {shape: [32, 32, 3], samples: 40}}", "data.augment=[]"]
    network = plan_run(load_experiment(time_to_accuracy.RECIPE, noise)).pipeline.network
    assert len(match_weights(resnet9(), network)) == 8 * 5 + 2


def test_pytorchs_augmentation_shifts_mirrors_and_blanks(torch):
    from tests.peers.cifar10_recipe import augmented

    torch.manual_seed(0)
    image = torch.arange(1, 65, dtype=torch.uint8).view(1, 8, 8, 1)
    padded = np.pad(image[0, ..., 0].numpy(), 1)
    crops = [padded[y : y + 8, x : x + 8][:, ::way] for y in range(3) for x in range(3) for way in (1, -1)]
    seen = set()
    for result in augmented(image, torch.zeros(300, dtype=torch.long), 1, 2, 200.0)[..., 0].numpy():
        assert (result == 200).sum() in (1, 2, 4)
        [match] = [n for n, crop in enumerate(crops) if ((result == crop) | (result == 200)).all()]
        seen.add(match)
    assert len(seen) == len(crops)
