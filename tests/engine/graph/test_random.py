"""The draws are seeded, so these statistical bounds (about four standard errors) never flake."""

import math

import numpy as np
import pytest

from cltrain.engine import normal, uniform
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate

COUNT = 200_000
NOISE = 4 / math.sqrt(COUNT)


def value(tensor, **inputs):
    return evaluate({"draw": tensor}, inputs)["draw"]


def distance_from_uniform(draws):
    """Kolmogorov and Smirnov's statistic."""
    return np.abs(np.sort(draws) - (np.arange(len(draws)) + 0.5) / len(draws)).max()


def correlation(a, b):
    return abs(np.corrcoef(a, b)[0, 1])


@pytest.mark.parametrize("keys", [[], [0], [0, 0, 0], [1, 2, 3], [-1], [2**40 + 1]])
def test_uniform_is_flat_on_the_unit_interval(keys):
    draws = value(uniform((COUNT,), keys))
    assert 0 <= draws.min() < draws.max() < 1
    assert distance_from_uniform(draws) < NOISE / 2


def test_normal_has_the_normal_distribution():
    draws = value(normal((COUNT,), [3])).astype(np.float64)
    assert abs(draws.mean()) < NOISE
    assert abs(draws.std() - 1) < NOISE
    assert 4 < np.abs(draws).max() < 6
    assert distance_from_uniform([(1 + math.erf(x / math.sqrt(2))) / 2 for x in draws]) < NOISE / 2


@pytest.mark.parametrize("lag", [1, 2, 3, 128, 2**16])
def test_positions_are_uncorrelated(lag):
    draws = value(uniform((COUNT + lag,), [7]))
    assert correlation(draws[lag:], draws[:-lag]) < NOISE


def test_neighbouring_pairs_fill_the_square():
    pairs = value(uniform((COUNT, 2), [7]))
    counts = np.histogram2d(*pairs.T, bins=16, range=[(0, 1), (0, 1)])[0]
    chi_square = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert abs(chi_square - 255) < 4 * math.sqrt(2 * 255)


@pytest.mark.parametrize(
    ("first", "second"), [([0], [1]), ([1, 2], [2, 1]), ([5, 0, 8], [5, 0, 9]), ([0], [0, 0])]
)
def test_other_keys_give_an_unrelated_stream(first, second):
    a, b = (value(uniform((COUNT,), keys)) for keys in (first, second))
    assert correlation(a, b) < NOISE
    # Nor is it the same stream shifted: 24-bit values coincide by chance about 1.2% of the time here.
    assert np.isin(a, b).mean() < 0.02


def test_one_position_is_uniform_over_steps():
    steps = placeholder("steps", (COUNT,), "int32")
    draws = value(uniform((COUNT,), [0, 4, steps], first_sample=-steps), steps=np.arange(COUNT))
    assert distance_from_uniform(draws) < NOISE / 2
    assert correlation(draws[1:], draws[:-1]) < NOISE


@pytest.mark.parametrize("draw", [uniform, normal])
def test_tensor_keys_equal_integer_keys(draw):
    by_tensor = value(draw((5, 3), [1, placeholder("step", (), "int32")]), step=np.int32(-9))
    np.testing.assert_array_equal(by_tensor, value(draw((5, 3), [1, -9])))


@pytest.mark.parametrize("draw", [uniform, normal])
def test_a_batch_can_be_drawn_in_parts(draw):
    whole = value(draw((8, 3, 5), [1, 2]))
    np.testing.assert_array_equal(value(draw((3, 3, 5), [1, 2], first_sample=5)), whole[5:])


def test_the_draws_are_those_that_stored_runs_go_on_with():
    draws = value(uniform((1000, 100), [7, 3], 5)) * 2**24
    assert [*draws[0, :3], draws[-1, -1]] == [6288235, 4412003, 7781343, 13008960]
