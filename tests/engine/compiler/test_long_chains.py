"""However long a chain is, each kernel's expression and indices stay of bounded size."""

import cltrain.engine as e
from tests.engine.compare import check, normal_arrays


def shuffled(x, times):
    for _ in range(times):
        x = x.reshape(-1, 4, 6).mT.reshape(*x.shape)
    return x


def test_elementwise_chain_deeper_than_the_python_stack(device):
    def function(t):
        x = t["x"]
        for _ in range(600):
            x = x * 0.999 + 0.001
        return {"y": x}

    check(device, function, normal_arrays(x=(8, 8)))


def test_views_that_never_simplify(device):
    program = check(device, lambda t: {"y": shuffled(t["x"], 25)}, normal_arrays(x=(3, 24)))
    assert max(map(len, program.sources().values())) < 100_000


def test_long_views_that_a_contraction_reads_too(device):
    def function(t):
        x = shuffled(t["x"], 11)
        return {"product": x @ t["w"], "shown": x[::-1]}

    check(device, function, normal_arrays(x=(3, 24), w=(24, 5)))


def test_densely_connected_concatenations(device):
    def function(t):
        x = t["x"]
        for _ in range(24):
            x = e.concat([x, e.tanh(x[:, -3:])], 1)
        return {"y": x}

    check(device, function, normal_arrays(x=(2, 5)))
