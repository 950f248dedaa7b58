from pathlib import Path

import pytest

from cltrain.experiment.config import load_experiment
from cltrain.spec import examples

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def with_a_base(tmp_path_factory, monkeypatch):
    root = tmp_path_factory.mktemp("shipped")
    for name, text in {
        "configs/base": "# configs/base.yaml\nseed: 1\n",
        "configs/long": "extends: base.yaml\n",
        "recipes/long": "# cltrain fit recipes/long.yaml\n#\n# Trains for\n# longer. It is slow.\n"
        "extends: ../configs/long.yaml\n",
    }.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / f"{name}.yaml").write_text(text)
    monkeypatch.setattr(examples, "ROOT", root)


def files():
    return sorted(path.as_posix() for path in Path().rglob("*.yaml"))


def test_each_example_is_listed_and_its_copy_stands_alone(cli):
    listed = cli.json("examples")["examples"]
    assert {f"configs/{file.stem}" for file in CHECKOUT.glob("configs/*.yaml")} <= set(listed)
    assert {f"recipes/{file.stem}" for file in CHECKOUT.glob("recipes/*.yaml")} <= set(listed)
    for number, name in enumerate(listed):
        copy = cli.json("examples", name, "-o", number)["config"]
        assert load_experiment(copy).model == load_experiment(CHECKOUT / f"{name}.yaml").model
    assert listed["configs/mlp"].startswith("A multilayer perceptron")


def test_the_next_command_suits_the_example(cli):
    assert "cltrain sweep configs/search.yaml" in cli("examples", "search").out
    assert "cltrain fit configs/cnn.yaml" in cli("examples", "cnn").out


def test_what_it_extends_comes_along(cli, with_a_base):
    assert cli.json("examples")["examples"]["recipes/long"] == "Trains for longer."
    cli("examples", "base.yaml")
    assert "configs/base.yaml already exists" in cli("examples", "recipes/long").out
    assert files() == ["configs/base.yaml", "configs/long.yaml", "recipes/long.yaml"]


def test_an_edited_file_stops_the_whole_copy(cli, with_a_base):
    cli("examples", "base")
    Path("configs/base.yaml").write_text("seed: 2\n")
    assert "configs/base.yaml already exists" in cli("examples", "recipes/long", status=2).err
    assert files() == ["configs/base.yaml"]
    assert Path("configs/base.yaml").read_text() == "seed: 2\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["long"], "configs/long or recipes/long"),
        (["bsae"], "Did you mean 'base'?"),
        (["../../pyproject"], "there is no example"),
        (["-o", "here"], "needs the name of an example"),
        (["base", "-o", "file"], "expected a folder, found a file"),
    ],
)
def test_mistakes(cli, with_a_base, words, message):
    Path("file").touch()
    assert message in cli("examples", *words, status=2).err
