"""Launches and memory decide speed, and unlike time they can be held exactly."""

import pytest

from cltrain.engine.compiler.plan import make_plan
from tests.engine.bench_plans import CPU, H100, PORTABLE_GPU, bench_graph

# model, amp, target, launches before and after chaining, bytes of temporaries. Lower a figure when it falls.
BUDGETS = [
    ("mlp", "bf16", H100, 8, 1, 1_402_880),
    ("mlp", "fp16", H100, 12, 2, 2_493_956),
    ("mlp", "off", PORTABLE_GPU, 8, 8, 1_604_097),
    ("mlp", "off", CPU, 14, 14, 1_595_905),
    ("cnn", "bf16", H100, 22, 7, 17_130_497),
    ("cnn", "fp16", H100, 25, 7, 18_744_836),
    ("cnn", "off", PORTABLE_GPU, 22, 22, 37_078_529),
    ("cnn", "off", CPU, 28, 28, 33_785_857),
    ("awkward", "bf16", H100, 26, 11, 12_394_241),
    ("awkward", "fp16", H100, 29, 11, 12_690_180),
    ("awkward", "off", PORTABLE_GPU, 28, 28, 21_909_761),
    ("awkward", "off", CPU, 35, 35, 21_189_889),
    ("resnet18", "bf16", H100, 110, 110, 327_476_481),
    ("resnet18", "fp16", H100, 113, 113, 340_512_004),
    ("resnet18", "off", PORTABLE_GPU, 116, 116, 627_886_337),
    ("resnet18", "off", CPU, 153, 153, 616_071_425),
    ("mobilenet_v2", "bf16", H100, 319, 319, 1_743_547_649),
    ("unet", "bf16", H100, 131, 131, 1_411_759_361),
    ("transformer", "bf16", H100, 101, 101, 1_421_477_889),
    ("transformer", "off", CPU, 199, 199, 2_535_280_129),
]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "amp", "target", "launches", "chained", "scratch_bytes"), BUDGETS)
def test_launches_and_memory_do_not_grow(model, amp, target, launches, chained, scratch_bytes):
    plan = make_plan(bench_graph(model, amp), target)
    assert len(plan.launches) <= launches
    assert len(plan.sources) <= chained
    assert sum(plan.memory.arenas) <= scratch_bytes
