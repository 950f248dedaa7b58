import pytest

from cltrain.spec.expressions import UNKNOWN, substitute
from cltrain.spec.problems import ConfigError
from cltrain.spec.values import as_map

VARIABLES = as_map({"width": 30, "in": 4, "mode": "same", "later": UNKNOWN})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$width * 0.1", 3),
        ("($width + 2) // $in - -1", 9),
        ("$width / 4", 7.5),
        ("2 * 64", 128),
        ("$mode", "same"),
        ("relu", "relu"),
        (["$in", {"a": "$in * 2"}], [4, {"a": 8}]),
        (["$later * 2", 1], UNKNOWN),
    ],
)
def test_values(text, value):
    found, _ = substitute(text, VARIABLES, None)
    assert found == value
    assert isinstance(found, type(value))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("$widht", r"Did you mean '\$width'"),
        ("$width // 0", "divides by zero"),
        ("$mode * 2", "needs a number"),
        *((text, "cannot evaluate") for text in ("$in ** 2", "abs($in)", "$in.real", "$in * in", "$later +")),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(ConfigError, match=message):
        substitute(text, VARIABLES, None)
