import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from cltrain.experiment.json_schema import config_schema
from cltrain.experiment.search_space import load_search_space
from tests.sweep.studies import write_search
from tests.tiny import CONFIG


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("optimizer.rl: [0.1]", "unknown option 'rl'"),
        ("lr: [0.1]", "It belongs to the optimizer"),
        ("optimizer.lr: 0.1", "expected a list of choices"),
        ("optimizer.lr: []", "expected a list of choices"),
        ("optimizer.lr: [0.1, 1e-1]", "0.1 is listed twice"),
        ("optimizer.lr: [0.1, fast]", "with optimizer.lr=fast"),
        ("optimizer.lr: {low: 0.1, max: 1}", "Did you mean 'min'?"),
        ("optimizer.lr: {min: 1, max: 0.1}", "expected min below max"),
        ("optimizer.lr: {min: 0, max: 1, log: true}", "expected min above 0"),
        ("optimizer.lr: {min: 0, max: .inf}", "max"),
        ("model.dropout.rate: {min: 0, max: 1}", "with model.dropout.rate=1"),
        ("model.0.units: {min: 0.5, max: 9}", "with model.0.units=0.5"),
        ("model.9.units: [4]", "there is no item 9"),
        ("optimizer..lr: [4]", "expected a path"),
        ("train.monitor: [loss]", "cannot be searched"),
    ],
)
def test_check_names_the_line_of_a_mistake_that_fit_passes_over(cli, line, message):
    errors = cli("check", write_search(line), status=2).err
    assert errors.startswith(f"tiny.yaml:{CONFIG.count(chr(10)) + 4}: sweep.parameters.")
    assert message in errors
    cli("fit", "tiny.yaml", "train.max_steps=1")


def test_an_option_must_suit_each_choice_of_its_component(cli):
    config = write_search("optimizer: [sgd, adam]", "optimizer.momentum: [0.9]")
    assert "with optimizer=adam and optimizer.momentum=0.9" in cli("check", config, status=2).err
    cli("check", write_search("optimizer: [sgd]", "optimizer.nesterov: [true]", "optimizer.momentum: [0.9]"))


def test_mistakes_in_the_section_come_with_the_others(cli):
    errors = cli("check", write_search(trials=0), "train.epochs=0", status=2).err
    assert "sweep.trials" in errors and "train.epochs" in errors


def test_a_loss_that_varies_ranks_only_if_asked_and_with_a_warning(cli):
    config = write_search("loss: [cross_entropy, cross_entropy: 0.1]")
    assert "most lenient loss" in cli("check", config, "train.monitor=val_loss").err
    assert (
        cli.json("sweep", config, "sweep.trials=1")["monitor"] == "val_accuracy" and "lenient" not in cli.err
    )


def test_overrides_add_and_remove_parameters(cli):
    overrides = ["sweep.parameters.optimizer.lr=null", "sweep.parameters.data.batch_size=[8, 16]"]
    space = load_search_space(Path(write_search()), overrides)
    assert {each.path: each.values for each in space.parameters} == {"data.batch_size": [8, 16]}


def test_a_path_among_the_choices_is_relative_to_its_config(cli, tmp_path, monkeypatch):
    config = tmp_path / write_search("data.source: [arrays: a.npz]")
    monkeypatch.chdir(tmp_path.parent)
    space = load_search_space(config)
    assert (
        space.experiment({"data.source": space.parameters[0].values[0]}).data.source.path
        == tmp_path / "a.npz"
    )


def test_the_schema_knows_the_section():
    validator = jsonschema.Draft7Validator(json.loads(json.dumps(config_schema())))

    def is_valid(section):
        return validator.is_valid(yaml.safe_load(f"{CONFIG}sweep: {section}"))

    assert is_valid("{trials: 3, parameters: {seed: [1, 2], optimizer.lr: {min: 0.1, max: 1, log: true}}}")
    for wrong in ("{trials: 0}", "{trails: 3}", "{parameters: {seed: 1}}", "{parameters: {seed: {low: 1}}}"):
        assert not is_valid(wrong)
