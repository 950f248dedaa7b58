import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from cltrain.cli import main
from cltrain.errors import InputError
from cltrain.experiment.config import load_experiment, parse_experiment
from cltrain.experiment.json_schema import config_schema
from cltrain.spec.component import all_components
from cltrain.spec.problems import Place
from cltrain.spec.reader import read_text
from cltrain.spec.values import plain
from tests.catalogue.test_registry import cases

ROOT = Path(__file__).parents[2]
SHIPPED = sorted(path for folder in ("configs", "recipes") for path in (ROOT / folder).rglob("*.yaml"))
BASE = {"data": {"source": "fashion_mnist_sample"}, "model": ["flatten", {"dense": "$outputs"}]}
# Where a component of each kind goes in a config.
PLACES = {
    "source": "data: {source: {%s}}",
    "transform": "data: {source: fashion_mnist_sample, transforms: [{%s}]}",
    "augmentation": "data: {source: fashion_mnist_sample, augment: [{%s}]}",
    "sampler": "data: {source: fashion_mnist_sample, sampler: {%s}}",
    "layer": "model: [{%s}]",
    "initializer": "model: [dense: {units: 1, kernel_initializer: {%s}}]",
    **{kind: kind + ": {%s}" for kind in ("optimizer", "scheduler")},
    "loss": "loss: [{%s}]",
    "metric": "metrics: [{%s}]",
    "task": "data: {source: fashion_mnist_sample, task: {%s}}",
    "feature": "data: {source: {table: {columns: {a: {%s}}}}}",
}


@pytest.fixture(scope="module")
def validator():
    return Draft7Validator(config_schema())


def read(text):
    return plain(read_text(text, Place("test", 1), []))


def test_the_command_prints_a_valid_schema(capsys):
    assert main(["schema"]) == 0
    schema = json.loads(capsys.readouterr().out)
    Draft7Validator.check_schema(schema)
    offered = schema["definitions"]["model.layer.dense"]["anyOf"][0]["properties"]
    assert offered["use_bias"]["default"] is True
    assert offered["repeat"]["description"].startswith("How many to stack")


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_every_shipped_config_passes_as_written_and_as_resolved(validator, path):
    validator.validate(read(path.read_text(encoding="utf-8")))
    validator.validate(read(load_experiment(path).to_yaml()))


def test_the_whole_configs_of_the_docs_pass_both_the_schema_and_cltrain(validator):
    pages = [page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))]
    pages = [page for page in pages if "class Cyclic" not in page]  # Its config needs its plug-in.
    texts = [text for page in pages for text in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)]
    whole = [text for text in texts if {"data", "model"} <= set(read(text) or ())]
    assert len(whole) >= 4
    for text in whole:
        validator.validate(read(text))
        parse_experiment(text)


@pytest.mark.parametrize("kind", sorted(set(PLACES) - {"source", "task", "feature"}))
def test_every_case_of_the_catalogue_passes(validator, kind):
    assert cases(kind)
    for case in cases(kind):
        # A case may be several components in a row.
        validator.validate(BASE | read(PLACES[kind].replace("[{%s}]", "[%s]") % case))


def test_every_component_refuses_an_unknown_option(validator):
    for each in all_components():
        if each.__module__.startswith("cltrain."):
            assert validator.is_valid(BASE | read(PLACES[each.kind] % each.type_name)), each
            misspelt = read(PLACES[each.kind] % f"{each.type_name}: {{nmae: 1}}")
            assert not validator.is_valid(BASE | misspelt), each


@pytest.mark.parametrize(
    "text",
    [
        "model: [Conv2D: {filters: 1, kernel_size: [1, 3], padding: SAME, activation: linear}, BatchNorm]",
        "model: [dense: 2 * (3 + 1), max_pool: [2, $channels // 4], dense: {units: $outputs, repeat: 4 / 2}]",
        "model: [dense: {units: 3, trainable: {from_epoch: 2}, name: 010}, residual: [relu, dropout: 0.1]]",
        "{blocks: {a: [relu], b: {params: {n: 1, f: relu}, layers: [a, dense: $n, $f]}}, model: [b: 3]}",
        "optimizer: {AdamW: {learning_rate: 1e-3, groups: {'*/bias': {weight_decay: 0}}}}",
        "{optimizer: {sgd: 0.1}, scheduler: {cosine: 1}, amp: false, name: 12}",
        "{loss: [cross_entropy: {loss_weight: 2}], metrics: accuracy}",
        "train: {ema: true, early_stopping: 3, max_steps: null}",
        "train: {ema: 0.9, early_stopping: {patience: 3}}",
    ],
)
def test_what_cltrain_reads_passes(validator, text):
    config = BASE | read(text)
    parse_experiment(json.dumps(config))
    validator.validate(config)


@pytest.mark.parametrize(
    "text",
    [
        "modle: []",
        "model: []",
        "model: [conv2d: {filtres: 1, kernel_size: 1}]",
        "model: [Conv2D: {filters: 1, kernel_size: 1, stride: 2}]",
        "model: [conv2d: {filters: 1}]",
        "model: [conv2d: {filters: 1, kernel_size: 1, padding: smae}]",
        "model: [dense: {units: 1, activation: rleu}]",
        "model: [dense: many]",
        "model: [dense: 0]",
        "model: [dense: {units: 1, trainable: {from_epcoh: 2}}]",
        "model: [flatten: 3]",
        "model: [flaten]",
        "model: [{dense: 3, relu: null}]",
        "model: [residual: [dropout: {rtae: 0.1}]]",
        "blocks: {a: [dense: {unist: 3}]}",
        "blocks: {a: {layers: [relu], parms: {}}}",
        "{blocks: {a: [relu]}, model: [a: {repeat: 0}]}",
        "data: {source: fashion_mnist_sample, batchsize: 3}",
        "data: {batch_size: 3}",
        "optimizer: adamm",
        "optimizer: {adam: {lr: $outputs}}",
        "optimizer: {adam: {groups: {a: {rl: 1}}}}",
        "amp: atuo",
        "train: {early_stopping: {patiense: 3}}",
        "train: {ema: 1.5}",
    ],
)
def test_what_cltrain_refuses_fails(validator, text):
    config = BASE | read(text)
    with pytest.raises(InputError):
        parse_experiment(json.dumps(config))
    assert not validator.is_valid(config)


def test_only_a_config_that_extends_may_leave_things_out(validator):
    assert validator.is_valid({"extends": "a.yaml", "data": {"batch_size": 2}, "model": ["its_block"]})
    assert not validator.is_valid({"train": {"epochs": 2}})
