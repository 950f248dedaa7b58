"""Launches and memory decide speed, and unlike time they can be held exactly."""

import pytest

from cltrain.engine.compiler.plan import make_plan
from tests.engine.bench_plans import CPU, H100, PORTABLE_GPU, bench_graph

# model, amp, target, launches before and after chaining, bytes of temporaries. Lower a figure when it falls.
BUDGETS = [
    ("mlp", "bf16", H100, 8, 1, 1_402_880),
    ("mlp", "fp16", H100, 12, 2, 2_493_956),
    ("mlp", "off", PORTABLE_GPU, 10, 10, 1_844_224),
    ("mlp", "off", CPU, 14, 14, 1_594_881),
    ("cnn", "bf16", H100, 22, 7, 17_130_497),
    ("cnn", "fp16", H100, 25, 7, 18_744_836),
    ("cnn", "off", PORTABLE_GPU, 22, 22, 33_317_889),
    ("cnn", "off", CPU, 29, 29, 33_785_857),
    ("awkward", "bf16", H100, 28, 11, 14_413_825),
    ("awkward", "fp16", H100, 31, 11, 13_816_324),
    ("awkward", "off", PORTABLE_GPU, 29, 29, 24_832_848),
    ("awkward", "off", CPU, 35, 35, 21_189_377),
    ("resnet18", "bf16", H100, 109, 109, 325_282_049),
    ("resnet18", "fp16", H100, 113, 113, 339_201_284),
    ("resnet18", "off", PORTABLE_GPU, 117, 117, 660_392_193),
    ("resnet18", "off", CPU, 153, 153, 616_071_425),
]


@pytest.mark.parametrize(("model", "amp", "target", "launches", "chained", "scratch_bytes"), BUDGETS)
def test_launches_and_memory_do_not_grow(model, amp, target, launches, chained, scratch_bytes):
    plan = make_plan(bench_graph(model, amp), target)
    assert len(plan.launches) <= launches
    assert len(plan.sources) <= chained
    assert sum(plan.memory.arenas) <= scratch_bytes
