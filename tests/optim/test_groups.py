import pytest

from cltrain.errors import InputError
from cltrain.optim.optimizers import Optimizer
from cltrain.training.checking import check_config
from tests.tiny import CONFIG, tiny

WEIGHTS = ["conv2d_1/kernel", "body.conv2d_1/kernel", "body.norm/beta", "head/kernel", "head/bias"]


def settings(groups):
    rules = Optimizer.parse({"adamw": {"lr": 1, "weight_decay": 5, "groups": groups}}).by_weight(WEIGHTS)
    return [(rule.lr, rule.weight_decay) for rule in rules.values()]


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("conv2d_1", [0]),
        ("*conv2d_*", [0, 1]),
        ("body", [1, 2]),
        ("body.norm", [2]),
        ("*/b*", [2, 4]),
        ("head/kernel", [3]),
    ],
)
def test_a_pattern_names_layers_blocks_or_weights(pattern, matched):
    assert settings({pattern: {"lr": 2}}) == [(2 if i in matched else 1, 5) for i in range(5)]


def test_the_narrowest_pattern_decides_each_option_in_any_order():
    groups = {"*": {"lr": 2}, "head": {"learning_rate": 3}, "*/b*": {"weight_decay": 0}}
    expected = [(2, 5), (2, 5), (2, 0), (3, 5), (3, 0)]
    assert settings(groups) == settings(dict(reversed(groups.items()))) == expected


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"haed": {"lr": 1}}, "'haed' matches no trainable layer. Did you mean 'head'"),
        ({"conv": {"lr": 1}}, r"Did you mean 'conv\*'"),
        ({"bias": {"lr": 1}}, r"Did you mean '\*/bias'"),
        ({"xyz": {"lr": 1}}, "trainable layers are: conv2d_1, body, "),
        ({"head": {}}, "found neither"),
        ({"head": {"momentum": 0.9}}, "unknown option 'momentum'"),
        (
            {"head": {"lr": 1}, "head/kernel": {"lr": 2}, "head/bias": {"lr": 3}},
            "'head' sets lr for no weight",
        ),
    ],
)
def test_groups_that_cannot_work(groups, message):
    with pytest.raises(InputError, match=message):
        settings(groups)


def test_check_names_the_line_of_each_pattern_that_matches_nothing(tmp_path):
    groups = "  adamw:\n    groups:\n      dense_1: {lr: 1}\n      dense_3:\n        lr: 1\n"
    groups += "      cnv: {lr: 1}\n"
    (tmp_path / "a.yaml").write_text(CONFIG.replace("  adamw: {lr: 0.01}\n", groups))
    with pytest.raises(
        InputError, match=r"(?s)a.yaml:18: optimizer adamw.groups: 'dense_3'.*a.yaml:20: .*'cnv'"
    ):
        check_config(tmp_path / "a.yaml")


@pytest.mark.parametrize("pattern", ["*/bias", "*norm*", "*_1"])
def test_a_star_without_quotes_is_explained(pattern):
    with pytest.raises(InputError, match="starts with a star needs quotes"):
        tiny(f"optimizer.groups={{{pattern} : {{lr: 1}}}}")
