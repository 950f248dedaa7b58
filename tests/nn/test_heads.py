"""Models with named inputs, and with a head for each target."""

import csv
import json

import numpy as np
import pytest

from cltrain.experiment.config import load_experiment, parse_experiment
from cltrain.spec.problems import ConfigError
from cltrain.training.plan import plan_run
from tests.tiny import fit

MODEL = """\
- embedding: {output_dim: 4, input: TEXT}
- global_avg_pool
- concat: {with: columns, name: all}
- dense: {units: $outputs, target: PRICE}
- dense: {units: $outputs, input: all, target: KIND}
"""


@pytest.fixture
def experiment(tmp_path):
    def make(model, text="words", price="price", kind="kind", columns=("size",)):
        with (tmp_path / "t.csv").open("w", newline="") as file:
            rows = ([f"it is {n % 5}", n * 1.37, "abc"[n % 3], *[n**0.5] * len(columns)] for n in range(30))
            csv.writer(file).writerows([[text, price, kind, *columns], *rows])
        types = {text: "text"} | {name: "text" for name in columns if name != "size"}
        table = {"path": str(tmp_path / "t.csv"), "target": [price, kind], "columns": types}
        for key, name in {"TEXT": text, "PRICE": price, "KIND": kind}.items():
            model = model.replace(key, json.dumps(name))
        rest = f"device: numpy\ntrain: {{epochs: 1}}\ndata: {json.dumps({'source': {'table': table}})}"
        return parse_experiment(f"model:\n{model}{rest}", "net.yaml")

    return make


def test_outputs_is_the_width_of_the_head_that_it_is_in(experiment):
    model = """\
- embedding: {output_dim: 4, input: words}
- global_avg_pool
- concat: {with: columns, name: all}
- dense: 2 * $outputs
- dense: $outputs
- identity: {target: kind}
- dense: {units: 2 * $outputs, input: all}
- dense: {units: $outputs, target: price}
"""
    network = plan_run(experiment(model)).pipeline.network
    assert network.output_shapes == {"kind": (3,), "price": (1,)}
    assert [row.shape for row in network.layers if row.type_name == "dense"] == [(6,), (3,), (2,), (1,)]
    assert {name: x.dtype for name, x in network.inputs.items()} == {"columns": "float32", "words": "int32"}


@pytest.mark.parametrize(
    "names",
    [
        ("the text", "sale price", "its kind"),
        ("all.text", "price.usd", "kind.1"),
        ("$text", "price ($)", "2020-21"),
        ("text/en", "price/m2", "2020"),
    ],
)
def test_columns_may_have_any_name(experiment, tmp_path, names):
    result = fit(experiment(MODEL, *names), tmp_path / "run")
    assert np.isfinite([result.metrics[f"val_{names[1]}_rmse"], result.metrics[f"{names[2]}_accuracy"]]).all()
    assert list(plan_run(load_experiment(result.run / "config.yaml")).pipeline.tasks) == list(names[1:])


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("input: TEXT", "input: wrods", "2: .*no earlier output is named 'wrods'. Did you mean 'words'"),
        ("input: TEXT", "input: size", "2: .*no earlier output is named 'size'.*columns"),
        ("concat: {with: columns,", "identity: {", "no layer reads the input 'columns'"),
        (MODEL[: MODEL.index("name: all")], "- identity: {", "no layer reads the input 'words'"),
        ("embedding: {output_dim: 4, input: TEXT}\n- global_avg_pool", "relu: {input: TEXT}", "'embedding"),
        ("target: KIND", "target: knid", "knid'.*Did you mean 'kind'"),
        ("target: KIND", "target: PRICE", "6: .*an earlier head already predicts 'price'"),
        (", target: KIND", "", "6: .*after the last head"),
        ("- dense: {units: $outputs, input: all, target: KIND}\n", "", "'kind'"),
        ("- global_avg_pool", "- residual: [relu: {target: KIND}]", "3: .*not inside a block or layer"),
        ("$outputs, input: all", "7, input: all", r"6: .*\(batch, 3\).*found \(batch, 7\)"),
        ("- global_avg_pool", "- global_avg_pool: {name: columns}", "3: .*'columns' is an input of the data"),
    ],
    ids=range(12),
)
def test_mistakes(experiment, right, wrong, message):
    with pytest.raises(ConfigError, match=message):
        plan_run(experiment(MODEL.replace(right, wrong)))


def test_without_numbers_the_first_layer_must_choose_among_the_inputs(experiment):
    model = MODEL.replace(", input: TEXT", "").replace("columns", "title")
    with pytest.raises(ConfigError, match=r"net.yaml:2: .*the inputs words, title. Name one with 'input'"):
        plan_run(experiment(model, columns=["title"]))
