import re
from pathlib import Path

import pytest

from cltrain.experiment.config import load_experiment, parse_experiment
from cltrain.spec.problems import ConfigError
from tests.nn.networks import build_network

CONFIGS = Path(__file__).parents[2] / "configs"
BASE = """\
data:
  source: {random: {shape: [8, 8, 3], classes: 4}}
  batch_size: 16
  transforms: [to_float, normalize]
blocks:
  wide: {params: {units: 5}, layers: [dense: $units]}
model:
  - conv2d: {filters: 4, kernel_size: 3, name: stem}
  - max_pool: 2
  - flatten
  - residual: [dense: 6, relu]
  - wide: 7
  - dense: $outputs
optimizer:
  adamw: {learning_rate: 2e-3, weight_decay: 0.5}
"""


def changed(*overrides):
    return parse_experiment(BASE, "base.yaml", overrides)


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def test_defaults(tmp_path):
    found = load_experiment(
        write(tmp_path / "tiny.yaml", "data: {source: fashion_mnist_sample}\nmodel: [relu]")
    )
    assert (found.name, found.seed, found.amp, found.device) == ("tiny", 0, "auto", "auto")
    assert (found.optimizer.type_name, found.scheduler.type_name) == ("adamw", "constant")


@pytest.mark.parametrize(("written", "meant"), [("true", "auto"), ("false", "off"), ("off", "off")])
def test_amp(written, meant):
    assert changed(f"amp={written}").amp == meant


@pytest.mark.parametrize(
    "override",
    ["optimizer.lr=1e-4", "optimizer.learning_rate=1e-4", "optimizer.AdamW.lr=1e-4", "optimizer.adamw=1e-4"],
)
def test_an_override_changes_one_option(override):
    optimizer = changed(override).optimizer
    assert (optimizer.lr, optimizer.weight_decay) == (1e-4, 0.5)


@pytest.mark.parametrize("overrides", [["optimizer=sgd", "optimizer.lr=0.3"], ["optimizer.sgd.lr=0.3"]])
def test_an_override_with_another_name_replaces_the_component(overrides):
    optimizer = changed(*overrides).optimizer
    assert (optimizer.type_name, optimizer.lr, optimizer.weight_decay) == ("sgd", 0.3, 0)


def test_overrides_reach_defaults_lists_and_text():
    found = parse_experiment(
        BASE.split("optimizer")[0],
        overrides=[
            "optimizer.lr=0.3",
            "train.epochs=3",
            "device=1",
            "name=a #1",
            "data.transforms.normalize.mean=2",
        ],
    )
    assert (found.optimizer.lr, found.train.epochs, found.device, found.name) == (0.3, 3, "1", "a #1")
    assert found.data.transforms[1].mean == 2
    assert parse_experiment(BASE, overrides={"optimizer.lr": 1e-5}).optimizer.lr == 1e-5


def test_a_path_on_the_command_line_is_relative_to_the_working_folder(tmp_path, monkeypatch):
    config = write(tmp_path / "sub/a.yaml", "data: {source: {fashion_mnist: files}}\nmodel: [relu]")
    monkeypatch.chdir(tmp_path)
    assert load_experiment(config).data.source.path == tmp_path / "sub/files"
    assert load_experiment(config, ["data.source.path=files"]).data.source.path == tmp_path / "files"


@pytest.mark.parametrize(
    ("override", "layer", "shape"),
    [
        ("model.0.filters=9", "stem", (6, 6, 9)),
        ("model[0].conv2d.filters=9", "stem", (6, 6, 9)),
        ("model.stem.kernel_size=[1, 3]", "stem", (8, 6, 4)),
        ("model.max_pool_1.strides=1", "max_pool_1", (5, 5, 4)),
        ("model.1=avg_pool", "avg_pool_1", (3, 3, 4)),
        ("model.dense_1.units=9", "dense_1", (9,)),
        ("model.3.layers.0.units=9", "dense_1", (9,)),
        ("model.wide_1.units=9", "wide_1.dense_1", (9,)),
        ("blocks.wide.layers.0.units=$units * 2", "wide_1.dense_1", (14,)),
    ],
)
def test_overrides_of_layers(override, layer, shape):
    network = build_network(changed(override), (8, 8, 3), 4)
    assert {row.name: row.shape for row in network.layers}[layer] == shape


def test_an_override_changes_one_use_of_an_alias():
    text = "data: {source: fashion_mnist_sample}\nmodel: [dense: &same {units: 3}, dense: *same]"
    assert parse_experiment(text, overrides=["model.0.units=4"]).model == [
        {"dense": {"units": n}} for n in (4, 3)
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epohcs=3", "Did you mean 'epochs'"),
        ("optimizer.lr=fast", "expected a number, found 'fast'"),
        ("model.9.units=3", "items 0 to 5"),
        ("model.steem.filters=3", "Did you mean 'stem'"),
        ("model.0.filters=0", "above 0"),
        ("data.batch_size.x=1", "inside the value 16"),
        ("name=a/b", "folder"),
        ("metrics=[accuracy, accuracy]", "listed twice"),
        ("epochs", "key=value"),
        ("seed=", "expected a value"),
    ],
)
def test_a_wrong_override_is_named(override, message):
    with pytest.raises(ConfigError, match=message) as failure:
        changed(override)
    assert str(failure.value).startswith(f"override '{override}': ")


def test_extends(tmp_path):
    write(tmp_path / "common/base.yaml", BASE)
    child = "extends: common/base.yaml\ndata: {transforms: [], source: {random: {classes: 2}}}\n"
    merged = load_experiment(write(tmp_path / "a.yaml", child + "optimizer: {AdamW: 0.1}"))
    assert (merged.name, merged.data.batch_size, merged.data.transforms) == ("a", 16, [])
    assert (tuple(merged.data.source.shape), merged.data.source.classes) == ((8, 8, 3), 2)
    assert (merged.optimizer.lr, merged.optimizer.weight_decay) == (0.1, 0.5)
    replaced = load_experiment(write(tmp_path / "b.yaml", "extends: a.yaml\noptimizer: sgd"))
    assert (replaced.optimizer.type_name, replaced.optimizer.weight_decay) == ("sgd", 0)


def test_a_mistake_is_reported_in_the_file_that_holds_it(tmp_path):
    write(tmp_path / "base.yaml", BASE.replace("batch_size", "batch_sise"))
    with pytest.raises(ConfigError, match=r"base.yaml:3: data: unknown option 'batch_sise'"):
        load_experiment(write(tmp_path / "a.yaml", "extends: base.yaml\ndata: {validation: 0}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: a.yaml", "a.yaml:1: extends: the files extend each other"),
        ("extends: b.yaml", "a.yaml:1: extends: there is no file"),
        ("", "a.yaml: expected a config"),
        ("seed: 1", "a.yaml:1: 'model' is required.*\n.*'data' is required"),
        (BASE + "epochs: 3", "a.yaml:16: .*belongs under 'train'"),
    ],
    ids=range(5),
)
def test_wrong_files(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load_experiment(write(tmp_path / "a.yaml", text))


@pytest.mark.parametrize("path", sorted(CONFIGS.rglob("*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_survive_being_written_out(path):
    experiment = load_experiment(path)
    assert parse_experiment(experiment.to_yaml()) == experiment


def test_a_name_that_looks_like_a_number_survives_being_written_out():
    again = parse_experiment(changed("model.0.name=010").to_yaml())
    assert "010/kernel" in build_network(again, (8, 8, 3), 4).weights


@pytest.mark.parametrize("page", ["configs.md", "layers.md"])
def test_the_manuals_configs_build(page):
    examples = re.findall(r"```yaml\n(.*?)```", (CONFIGS.parent / "docs" / page).read_text("utf-8"), re.S)
    assert examples
    for text in examples:
        assert build_network(parse_experiment(text), (28, 28, 1), 10).output_shapes == {"output": (10,)}
