import random

from cltrain.engine.kernels.index import lanes, ravel, unravel, variable, within


def value_of(index, values):
    total = index.constant
    for atom, factor in index.terms.items():
        if atom.kind == "variable":
            total += factor * values[atom.operand]
            continue
        operand = value_of(atom.operand, values)
        assert operand >= 0, "kernels divide without sign"
        total += factor * (operand // atom.parameter if atom.kind == "quotient" else operand % atom.parameter)
    return total


def test_simplification_keeps_values_and_ranges():
    for seed in range(500):
        draw = random.Random(seed)
        lengths = {name: draw.choice([1, 2, 4, 7, 12, 100]) for name in "abc"}
        points = [{name: draw.randrange(n) for name, n in lengths.items()} for _ in range(10)]
        pool = [(variable(name, n), [point[name] for point in points]) for name, n in lengths.items()]
        for _ in range(12):
            (x, xs), (y, ys), n = draw.choice(pool), draw.choice(pool), draw.choice([1, 2, 3, 4, 6, 8, 12])
            operation = draw.choice(
                [
                    lambda x, y, n: x * n + y,
                    lambda x, y, n: y - x * n + 5,
                    lambda x, y, n: x // n,
                    lambda x, y, n: x % n,
                ]
            )
            index, expected = operation(x, y, n), [operation(*pair, n) for pair in zip(xs, ys, strict=True)]
            assert [value_of(index.unguarded(), point) for point in points] == expected
            assert index.low <= min(expected) and max(expected) <= index.high
            pool.append((index, expected))


def test_unravel_then_ravel_is_the_same_index():
    index = lanes(variable("i", 5 * 7 * 6), 4)
    assert ravel(unravel(index, (5, 1, 7, 24)), (5, 1, 7, 24)) == index


def test_an_aligned_bound_holds_for_whole_vectors():
    aligned, ragged = [], []
    assert within(lanes(variable("i", 10), 4) - 8, 16, aligned).first_lane() is not None
    within(lanes(variable("i", 10), 4) - 7, 16, ragged)
    assert [bound.value.per_lane for bound in aligned + ragged] == [False, True]
