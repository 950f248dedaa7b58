"""The checks of `devices --test` reach the kernels that they are named for. Planning needs no driver."""

import re
from types import SimpleNamespace

import pytest

from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.opencl.checks import checks_for
from tests.engine.bench_plans import CPU, H100, PORTABLE_GPU

PASSES = ("conv", "conv_input_gradient", "conv_kernel_gradient")


def sources(target, name):
    device = SimpleNamespace(
        kind=target.kind, target=target, target_for=lambda graph: target, half_target=lambda half: target
    )
    check = next(check for check in checks_for(device) if check.name.endswith(name))
    return "\n".join(
        launch.source.text for launch in make_plan(check.graph, target, check.schedules).launches
    )


@pytest.mark.parametrize("target", [CPU, PORTABLE_GPU])
def test_depthwise_has_all_passes_and_column_sums(target):
    text = sources(target, "depthwise_tiles, float32")
    assert set(re.findall(r"// (\w+): .* by DepthwiseTiles", text)) == set(PASSES)
    assert text.count("const int tile_number") == 2


def test_patches_have_all_passes():
    assert set(re.findall(r"// (\w+): .* by PatchTiles", sources(H100, "patch_tiles, bf16"))) == set(PASSES)


@pytest.mark.parametrize(
    ("target", "name", "kernels"),
    [
        (H100, "attention, masked, fp16", ["keys", "output", "queries"]),
        (H100, "attention, causal, bf16", ["keys", "output", "queries"]),
        (CPU, "attention", ["gradients", "output"]),
    ],
)
def test_attention_has_all_its_kernels(target, name, kernels):
    assert sorted(re.findall(r"// attention: for the (\w+)", sources(target, name))) == kernels
