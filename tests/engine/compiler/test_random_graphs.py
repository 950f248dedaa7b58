import os

import pytest

from cltrain.engine.graph.primitives import PRIMITIVES
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import topological
from tests.engine.compare import TARGETS, check, on_target
from tests.engine.random_graphs import random_program

SEEDS = range(int(os.environ.get("CLTRAIN_TEST_GRAPHS", 32)))


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_equals_reference(device, seed):
    target = list(TARGETS)[seed % len(TARGETS)]
    check(on_target(device, target), *random_program(seed), tolerance=1e-4)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_compiled_equals_reference_in_16_bits(device, seed):
    target, amp = ("native", "native", "gpu")[seed // 4 % 3], ("bf16", "fp16")[seed // 4 % 2]
    check(on_target(device, target), *random_program(1000 + seed), amp)


def test_the_graphs_cover_every_primitive():
    seen = set()
    for seed in range(32):
        function, arrays = random_program(seed)
        graph = function({name: placeholder(name, array.shape) for name, array in arrays.items()})
        seen |= {node.op for node in topological(graph.values())}
    assert seen == PRIMITIVES
